#include "converters/formats/torch/item_files.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "converters/containers/pickle/unpickle.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/torch/rank_files.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::torch {
namespace {

constexpr const char* item_index_name = "metadata.pkl";
/// The index lists only items with sharded tensors. torchtitan saves these too, on every rank.
constexpr std::array titans_items{"train_state", "lr_scheduler", "dataloader"};

RankSets find_items(const Store& folder) {
    static const RE2 item_and_rank(R"((.+)_(0|[1-9]\d{0,5})\.pt)");
    RankSets items;
    for (const std::string& name : folder.list().files) {
        std::string item;
        int rank = 0;
        if (RE2::FullMatch(name, item_and_rank, &item, &rank)) items[item].files[rank] = name;
    }
    return items;
}

/// The name alone says little. Such an index starts with these keys, even if it is cut short.
bool has_item_index(const Store& folder) {
    if (!folder.has_file(item_index_name)) return false;
    return folder.open(item_index_name)->head(kibibyte).find("nested_path_to_metadata") != std::string::npos;
}

/// model_0.pt and model_1.pt may as well be two epochs.
bool are_of_ranks(const Store& folder, const RankSets& items) {
    const auto model = items.find("model");
    if (model == items.end()) return false;
    if (model->second.files.contains(0) && std::ranges::all_of(titans_items, [&](const char* name) {
            return items.contains(name) && items.at(name).files.contains(0);
        })) {
        return true;
    }
    try {
        return items.size() > 1 && holds_distributed_tensors(folder.open(model->second.files.begin()->second));
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return false;
    }
}

void expect_rank(RankSets& items, const std::string& item, int rank) {
    items[item].files.try_emplace(rank, fmt::format("{}_{}.pt", item, rank));
}

/// Adds the files that `index` promises, and returns the number of ranks.
int add_listed_files(ValueRef index, RankSets& items, std::int64_t files_present) {
    const auto field = [](ValueRef dict, std::string_view name) {
        if (!dict.find(name)) throw Error(ErrorKind::damaged, "it has no '{}'", name);
        return dict.find(name);
    };
    const std::int64_t ranks = field(index, "world_size").as_integer();
    const ValueRef listed = field(index, "metadata");
    const std::int64_t most_files = files_present + max_missing_ranks;
    if (ranks < 1 || ranks > most_files || ranks * static_cast<std::int64_t>(listed.size()) > most_files) {
        throw Error(ErrorKind::damaged, "it is of {} ranks, but the folder has only {} files", ranks, files_present);
    }
    for (std::size_t i = 0; i < listed.size(); ++i) {
        const std::string item = member_name(listed, i);
        const ValueRef layouts = field(listed[i], "rank_to_layout_info");
        for (std::size_t j = 0; j < std::min(layouts.size(), static_cast<std::size_t>(ranks)); ++j) {
            const std::int64_t rank = layouts.key(j).as_integer();
            if (rank < 0 || rank >= ranks) throw Error(ErrorKind::damaged, "it names rank {} of {}", rank, ranks);
            expect_rank(items, item, static_cast<int>(rank));
            if (layouts[j].is(ValueKind::none)) continue;  // It has the usual name.
            items[item].files[static_cast<int>(rank)] = field(layouts[j], "file_path").as_string();
        }
    }
    return static_cast<int>(ranks);
}

}  // namespace

bool is_item_index(const Location& location) {
    return location.file == item_index_name && has_item_index(*location.folder);
}

std::optional<Checkpoint> open_item_files(const Location& location) {
    const Store& folder = *location.folder;
    RankSets items = find_items(folder);
    const auto is_named = [&](const auto& item) {
        return std::ranges::any_of(item.second.files, [&](const auto& file) { return file.second == location.file; });
    };
    if (!location.file.empty() && location.file != item_index_name && std::ranges::none_of(items, is_named)) return {};
    if (items.empty() || !(has_item_index(folder) || are_of_ranks(folder, items))) return std::nullopt;

    Checkpoint checkpoint;
    int ranks = 0;
    const bool is_titans = items.contains(titans_items[0]) && items.contains(titans_items[1]);
    if (folder.has_file(item_index_name) || is_titans) {
        // The ranks' files say all that is needed to read them, but no trainer takes a step without its index.
        open_part(checkpoint, folder, item_index_name, {}, [&](const SharedSource& file) {
            const pickle::Unpickled index = pickle::unpickle(file->read_all(pickle::max_bytes));
            ranks = add_listed_files(index.root, items, std::ssize(folder.list().files));
        });
    }
    for (auto& [name, set] : items) {
        if (ranks > 0 && !set.files.empty() && set.files.rbegin()->first >= ranks) {
            throw Error(ErrorKind::damaged, "{} is not of this save, which had {}. Move it elsewhere.",
                        folder.label(set.files.rbegin()->second), counted(ranks, "rank"));
        }
        if (ranks > 0) set.world_sizes = {ranks};
        // An item may be one rank's alone.
        if (set.files.size() < 2 && std::ranges::find(titans_items, name) == titans_items.end()) continue;
        for (int rank = 0; rank < ranks; ++rank) expect_rank(items, name, rank);
    }
    return join_rank_sets(folder, items, std::move(checkpoint));
}

}  // namespace shardwright::torch
