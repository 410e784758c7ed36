#include "converters/formats/torch/rank_files.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/formats/model_folder.h"
#include "converters/formats/torch/assembler.h"
#include "converters/formats/torch/rank_writer.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/missing_files.h"

namespace shardwright::torch {
namespace {

RankSets find_sets(const Store& folder) {
    static const RE2 with_world_size(R"((.+)_world_size_(\d{1,6})_rank_(\d{1,6})\.pt)");
    static const RE2 with_rank(
        R"((.*?)[-_.]*rank[-_]?(\d{1,6})(?:[-_]of[-_]\d+)?(?:[-_.]+(.*))?\.(?:pt|pth|bin|ckpt))");
    RankSets stated;
    RankSets guessed;
    for (const std::string& name : folder.list().files) {
        std::string set;
        std::string ending;
        int world_size = 0;
        int rank = 0;
        if (RE2::FullMatch(name, with_world_size, &set, &world_size, &rank)) {
            stated[set].files[rank] = name;
            stated[set].world_sizes.insert(world_size);
        } else if (RE2::FullMatch(name, with_rank, &set, &rank, &ending)) {
            if (!set.empty() && !ending.empty()) set += '_';
            guessed[set + ending].files[rank] = name;
        }
    }
    return stated.empty() ? guessed : stated;
}

bool has_file(const RankSet& set, const std::string& name) {
    return std::ranges::any_of(set.files, [&](const auto& file) { return file.second == name; });
}

/// Adds the names of the files that the stated world size promises.
void complete(const Store& folder, const std::string& name, RankSet& set) {
    if (set.world_sizes.empty()) return;
    const int world_size = *set.world_sizes.begin();
    if (set.world_sizes.size() > 1 || set.files.rbegin()->first >= world_size) {
        throw Error(ErrorKind::damaged, "{} holds '{}' files of different world sizes. Move one save elsewhere.",
                    folder.label(""), name);
    }
    if (world_size - std::ssize(set.files) > max_missing_ranks) {
        throw Error(ErrorKind::damaged, "{} has only {} of the {} ranks' '{}' files. Was the copy interrupted?",
                    folder.label(""), set.files.size(), world_size, name);
    }
    for (int rank = 0; rank < world_size; ++rank) {
        set.files.try_emplace(rank, rank_file_name(name, world_size, rank));
    }
}

/// Leaves only the sets that make up the checkpoint at `location`.
void narrow(RankSets& sets, const Location& location) {
    const Store& folder = *location.folder;
    if (sets.empty()) return;
    const bool is_stated = !sets.begin()->second.world_sizes.empty();
    if (location.file.empty()) {
        if (folder.has_file("pytorch_model.bin") || folder.has_file("pytorch_model.bin.index.json")) sets.clear();
    } else if (is_stated) {
        if (std::ranges::none_of(sets, [&](const auto& set) { return has_file(set.second, location.file); })) {
            sets.clear();
        }
    } else {
        std::erase_if(sets, [&](const auto& set) { return !has_file(set.second, location.file); });
    }
    if (is_stated) return;
    std::erase_if(sets, [&](const auto& set) {
        return !holds_distributed_tensors(folder.open(set.second.files.begin()->second));
    });
    // Without verl's names, several sets may as well be several steps.
    if (sets.size() > 1 && !sets.contains("model")) sets.clear();
}

}  // namespace

bool holds_distributed_tensors(const SharedSource& file) {
    Checkpoint scratch;
    Assembler assembler(scratch);
    assembler.add(file, unknown_rank, "");
    return assembler.has_distributed_tensors();
}

Checkpoint join_rank_sets(const Store& folder, const RankSets& sets, Checkpoint checkpoint) {
    std::vector<std::string> names;
    for (const auto& [name, set] : sets) names.insert(name == "model" ? names.begin() : names.end(), name);
    checkpoint.label = folder.label("");
    checkpoint.is_format_default_target = false;
    Assembler assembler(checkpoint);
    for (const std::string& name : names) {
        const RankSet& set = sets.at(name);
        const bool is_model = name == "model" || (sets.size() == 1 && set.world_sizes.empty());
        const std::string prefix = is_model ? "" : name == "optim" ? "optimizer" : name;
        // Naming what a lost file held lets a selection that does not need it go on without it.
        const auto held = is_model ? std::vector<std::string>() : std::vector{prefix + ".*"};
        for (const auto& file : set.files) {
            open_part(checkpoint, folder, file.second, held,
                      [&](const SharedSource& source) { assembler.add(source, file.first, prefix); });
        }
    }
    assembler.finish();
    if (const RankSet& first = sets.at(names.front()); first.world_sizes.empty() && !checkpoint.damage.empty()) {
        std::set<int> present;
        for (const auto& file : first.files) present.insert(file.first);
        explain_holes(checkpoint, present, std::max(assembler.mesh_ranks(), *present.rbegin() + 1));
    }
    adopt_folder(checkpoint, folder);
    return checkpoint;
}

std::optional<Checkpoint> open_rank_files(const Location& location) {
    const Store& folder = *location.folder;
    RankSets sets = find_sets(folder);
    narrow(sets, location);
    if (sets.empty()) return std::nullopt;
    for (auto& [name, set] : sets) complete(folder, name, set);
    return join_rank_sets(folder, sets, {});
}

}  // namespace shardwright::torch
