#include "converters/formats/safetensors/slices.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include "converters/formats/replicas.h"
#include "core/base/checked.h"
#include "core/base/json.h"
#include "core/checkpoint/soundness.h"

namespace shardwright::safetensors {
namespace {

std::optional<int> rank_of(const std::string& file) {
    static const RE2 slice_name(R"(shard-(\d{1,6})-.*\.safetensors)");
    int number = 0;
    return RE2::FullMatch(file, slice_name, &number) ? std::optional(std::max(number - 1, 0)) : std::nullopt;
}

Dims origin_of(const HeaderEntry& entry, const Json& sharding) {
    Dims origin(entry.shape.size(), 0);
    if (!sharding.contains(entry.name)) return origin;
    const Json& info = sharding[entry.name];
    const auto is_index = [](const Json& number) { return number.is_number_unsigned(); };
    if (!info.contains("saved_offsets") || !info["saved_offsets"].is_array() ||
        info["saved_offsets"].size() != origin.size() || !std::ranges::all_of(info["saved_offsets"], is_index)) {
        throw Error(ErrorKind::damaged, "'{}': DCP_SHARDING_INFO has no offset for each of its axes", entry.name);
    }
    return info["saved_offsets"].get<Dims>();
}

}  // namespace

std::vector<RankFile> find_slice_files(const Location& location) {
    const Store& folder = *location.folder;
    const bool means_others =
        location.file.empty() ? folder.has_file("model.safetensors") || folder.has_file("model.safetensors.index.json")
                              : !rank_of(location.file);
    std::vector<RankFile> files;
    if (means_others) return files;
    for (const std::string& name : folder.list().files) {
        if (const auto rank = rank_of(name)) files.push_back({name, *rank});
    }
    return files;
}

void SliceJoiner::add(const SharedSource& file, Header header, int rank) {
    const auto info = header.metadata.extract("DCP_SHARDING_INFO");
    if (info.empty() && rank != unknown_rank) {
        throw Error(ErrorKind::damaged, "it is named as one rank's slices, but has no DCP_SHARDING_INFO to place them");
    }
    const Json sharding = info.empty() ? Json() : parse_json(info.mapped(), file->label());
    header.metadata.erase("DCP_VERSION");
    checkpoint_.metadata.merge(header.metadata);
    if (header.end < file->size()) {
        checkpoint_.damage.push_back({fmt::format("{} has {} bytes after its last tensor. Was it written twice?",
                                                  file->label(), file->size() - header.end),
                                      {},
                                      DamageKind::file,
                                      {file->label()}});
    }

    for (const HeaderEntry& entry : header.entries) {
        if (!entry.unsupported.empty()) {
            checkpoint_.damage.push_back(
                {fmt::format("{}: '{}' cannot be read: {}.", file->label(), entry.name, entry.unsupported),
                 {entry.name},
                 DamageKind::index,
                 {file->label()}});
            continue;
        }
        const auto [known, is_new] = positions_.try_emplace(entry.name, tensors_.size());
        if (is_new) tensors_.push_back({{{entry.name, {}, tensors_.size()}, entry.dtype, entry.shape, {}, {}}, {}});
        Tensor& tensor = tensors_[known->second].tensor;
        if (tensor.dtype != entry.dtype || tensor.shape.size() != entry.shape.size()) {
            throw Error(ErrorKind::damaged, "'{}' has another dtype or number of axes in an earlier file", entry.name);
        }
        const Box box{in_context(file->label(), [&] { return origin_of(entry, sharding); }), entry.shape};
        for (std::size_t axis = 0; axis < box.axes(); ++axis) {
            tensor.shape[axis] = std::max(tensor.shape[axis], checked_add(box.origin[axis], box.shape[axis]));
        }
        tensors_[known->second].add({box, file, rank, entry.offset, entry.length});
    }
}

void SliceJoiner::Slices::add(const Shard& shard) {
    const std::optional<std::size_t> twin = shards.add(shard);
    if (!twin || has_differing_replicas) return;
    has_differing_replicas = copies_differ(
        tensor.dtype, shard.box.shape, [&] { return locate_bare_shard(shards[*twin], 0); },
        [&] { return locate_bare_shard(shard, 0); });
}

void SliceJoiner::finish() {
    std::vector<std::string> differing;
    for (Slices& slices : tensors_) {
        if (slices.has_differing_replicas) differing.push_back(slices.tensor.name);
        Tensor& tensor = checkpoint_.tensors.emplace_back(std::move(slices.tensor));
        tensor.source = in_context(fmt::format("{}: '{}'", checkpoint_.label, tensor.name), [&] {
            return std::move(slices.shards).finish(tensor.dtype, tensor.shape, locate_bare_shard);
        });
    }
    report_differing_copies(checkpoint_, differing);
    check_index(checkpoint_);
}

}  // namespace shardwright::safetensors
