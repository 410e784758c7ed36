#include "core/engine/work_shares.h"

#include <algorithm>
#include <queue>

#include "core/base/checked.h"

namespace shardwright {
namespace {

/// The indexes of the first axis that lie inside no shard, with its end.
std::vector<std::int64_t> borders_of(const Tensor& tensor) {
    std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
    for (const Shard& shard : tensor.source->shards()) {
        ranges.emplace_back(shard.box.origin[0], shard.box.origin[0] + shard.box.shape[0]);
    }
    std::ranges::sort(ranges);
    std::vector<std::int64_t> borders;
    std::int64_t reached = 0;
    for (const auto& [begin, end] : ranges) {
        if (begin > 0 && begin >= reached) borders.push_back(begin);
        reached = std::max(reached, end);
    }
    borders.push_back(tensor.shape[0]);
    return borders;
}

/// Appends the parts of one tensor. They are cut at borders once they have `small_bytes`, and anywhere to stay within
/// `most_bytes`.
void add_parts(std::vector<TensorPart>& parts, std::size_t index, const Tensor& tensor, std::int64_t small_bytes,
               std::int64_t most_bytes) {
    const Box whole = Box::whole(tensor.shape);
    const std::int64_t bytes = tensor.byte_count();
    if (bytes <= small_bytes || whole.axes() == 0) {
        parts.push_back({index, whole});
        return;
    }
    const std::int64_t row_bytes = bytes / tensor.shape[0];
    const std::int64_t most_rows = std::max<std::int64_t>(1, most_bytes / row_bytes);
    std::int64_t begin = 0;
    for (const std::int64_t border : borders_of(tensor)) {
        if (border < tensor.shape[0] && (border - begin) * row_bytes < small_bytes) continue;
        while (begin < border) {
            Box box = whole;
            box.origin[0] = begin;
            box.shape[0] = std::min(border - begin, most_rows);
            begin += box.shape[0];
            parts.push_back({index, std::move(box)});
        }
    }
}

}  // namespace

std::vector<std::vector<TensorPart>> work_shares(const Checkpoint& checkpoint, int ranks) {
    const std::int64_t fair_bytes = divide_up(totals_of(checkpoint).bytes, ranks);
    std::vector<TensorPart> parts;
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        add_parts(parts, i, checkpoint.tensors[i], ranks == 1 ? fair_bytes : fair_bytes / 8, fair_bytes / 2);
    }
    if (ranks == 1) return {std::move(parts)};

    const auto bytes_of = [&](const TensorPart& part) {
        return volume(part.box.shape) * width_of(checkpoint.tensors[part.tensor].dtype);
    };
    std::ranges::stable_sort(parts, std::greater(), bytes_of);
    using Load = std::pair<std::int64_t, int>;
    std::priority_queue<Load, std::vector<Load>, std::greater<>> idlest;
    for (int rank = 0; rank < ranks; ++rank) idlest.emplace(0, rank);
    std::vector<std::vector<TensorPart>> shares(ranks);
    for (TensorPart& part : parts) {
        const auto [load, rank] = idlest.top();
        idlest.pop();
        idlest.emplace(load + bytes_of(part), rank);
        shares[rank].push_back(std::move(part));
    }
    // In the checkpoint's order, the files are read front to back.
    for (std::vector<TensorPart>& share : shares) std::ranges::stable_sort(share, {}, &TensorPart::tensor);
    return shares;
}

}  // namespace shardwright
