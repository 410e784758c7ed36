#include "converters/runs/condition.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/torch.h"
#include "converters/runs/conventions.h"
#include "converters/runs/paths.h"
#include "core/analysis/hash.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/checkpoint/listing.h"
#include "core/checkpoint/stored_tensor.h"

namespace shardwright::runs {
namespace {

/// A whole file as a tensor of bytes, so that the engine streams it on all cores within its memory cap.
Tensor bytes_of(const SharedSource& file) {
    const Dims shape{file->size()};
    const Shard shard{Box::whole(shape), file, unknown_rank, 0, file->size()};
    auto source = std::make_shared<StoredTensor>(DType::uint8, shape, std::vector{shard}, locate_bare_shard);
    return {{file->name(), {}, 0}, DType::uint8, shape, std::move(source), {}};
}

/// Megatron's integrity.json has the SHA-256 of every other file in its folder.
void check_integrity(const Store& folder, const Engine* deep) {
    const SharedSource manifest = folder.find("integrity.json");
    if (!manifest) return;
    const Json json = parse_json(manifest->read_all(gibibyte), manifest->label());
    if (!json.contains("files") || !json["files"].is_object()) {
        throw Error(ErrorKind::damaged, "{} lists no files", manifest->label());
    }
    Checkpoint files;
    for (const auto& file : json["files"].items()) files.tensors.push_back(bytes_of(folder.open(file.key())));
    if (deep == nullptr) return;
    if (!json.contains("algorithm") || json["algorithm"] != "sha256") {
        throw Error(ErrorKind::unsupported, "the algorithm of {} is not sha256", manifest->label());
    }
    const std::vector<std::string> hashes = sha256_of_tensors(*deep, files);
    for (std::size_t i = 0; i < hashes.size(); ++i) {
        const std::string& name = files.tensors[i].name;
        if (json["files"][name] == hashes[i]) continue;
        throw Error(ErrorKind::damaged, "{} does not have the SHA-256 checksum in integrity.json", folder.label(name));
    }
}

void read_everything(const Checkpoint& checkpoint, const Engine& engine) {
    list(checkpoint).checkpoint.require_sound();
    std::vector<TensorJob> jobs;
    std::set<const TensorSource*> sources;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (sources.insert(tensor.source.get()).second) jobs.push_back({&tensor});
    }
    engine.run("Checking", jobs, [](const Tile&) {});
}

void check_state_file(const SharedSource& file, const Engine* deep) {
    reject_stand_in(*file);
    const std::string head = file->head(32);
    if (file->name().ends_with(".pt") && head.find_first_not_of('\0') == std::string::npos) {
        throw Error(ErrorKind::damaged, "{} starts with zeros, as a file does that never reached the disk",
                    file->label());
    }
    if (!torch::starts_like_archive(head)) return;
    std::ignore = torch::read_archive(ByteRange::all_of(file));
    if (deep == nullptr) return;
    // One rank's part of a tensor has holes on its own, which is no damage to the step.
    if (const Checkpoint state = torch::open_one_file(file); state.damage.empty()) read_everything(state, *deep);
}

/// A trainer also needs the torch.save files beside the weights: the optimizer's, the scheduler's, the generators'.
void check_other_state(const Checkpoint& checkpoint, const Store& folder, const Engine* deep) {
    std::set<std::string> covered;
    for (const SharedSource& file : checkpoint.files) covered.insert(file->label());
    for (const std::string& name : folder.list().files) {
        const bool is_state = std::ranges::count(torch::file_suffixes, fs::path(name).extension().string()) > 0;
        if (!is_state || name.starts_with('.') || covered.contains(folder.label(name))) continue;
        try {
            check_state_file(folder.open(name), deep);
        } catch (const Error& error) {
            // The step's weights are still to be judged if this file is of a kind that we cannot read.
            if (error.kind() != ErrorKind::unsupported) throw;
        }
    }
}

void check(const fs::path& path, const Location& location, std::span<const Format> formats, const Engine* deep) {
    const Checkpoint checkpoint = open_checkpoint(location, formats);
    if (!checkpoint.damage.empty()) throw Error(ErrorKind::damaged, "{}", checkpoint.damage.front().message);
    if (location.file.empty()) check_other_state(checkpoint, *location.folder, deep);
    if (deep != nullptr) read_everything(checkpoint, *deep);
    if (location.file.empty()) check_integrity(*folder_store(weights_of(path)), deep);
}

Condition examine_part(const fs::path& path, std::span<const Format> formats, const Engine* deep) {
    try {
        const std::optional<Location> location = recognise(path, formats);
        if (!location) {
            if (!is_folder(path)) reject_stand_in(*open_file(path));
            return {State::unrecognised, fmt::format("{} holds no checkpoint in a known format", path.string())};
        }
        check(path, *location, formats, deep);
        return {};
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.kind() == ErrorKind::cancelled) throw;
        std::string cause = error.what();
        if (cause.ends_with('.')) cause.pop_back();
        const bool is_lost = error.kind() == ErrorKind::damaged || error.kind() == ErrorKind::not_found;
        return {is_lost ? State::damaged : State::unchecked, std::move(cause)};
    }
}

}  // namespace

std::string_view name_of(State state) {
    switch (state) {
        case State::finished: return "finished";
        case State::unfinished: return "unfinished";
        case State::damaged: return "damaged";
        case State::unchecked: return "unchecked";
        case State::unrecognised: return "unrecognised";
        case State::unreadable: return "unreadable";
    }
    return "";
}

Condition examine(const Step& step, std::span<const Format> formats, const Engine* deep) {
    if (std::string sign = why_unfinished(step); !sign.empty()) return {State::unfinished, std::move(sign)};
    const Contents contents = step.convention->contents(step);
    if (!contents.lack.empty()) return {State::damaged, contents.lack};
    Condition worst = examine_part(contents.weights, formats, deep);
    for (const fs::path& companion : contents.companions) {
        if (worst.state == State::damaged) break;
        Condition condition = examine_part(companion, formats, deep);
        if (condition.state == State::damaged || worst.state == State::finished) worst = std::move(condition);
    }
    return worst;
}

}  // namespace shardwright::runs
