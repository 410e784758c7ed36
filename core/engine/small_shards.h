#pragma once

#include <vector>

#include "core/checkpoint/entry.h"
#include "core/tensor/box_index.h"

namespace shardwright {

/// Below this size, a call to storage costs more than its bytes do.
inline constexpr std::int64_t least_transfer_bytes = std::int64_t{128} << 10;

/// The shards of a tensor that are best fetched whole, with their headers and their neighbours in the file.
class SmallShards {
public:
    /// Of those that lie inside `box`. `tensor` must outlive this.
    SmallShards(const Tensor& tensor, const Box& box);

    [[nodiscard]] std::int64_t stored_bytes() const;

    /// Adds the stored ranges of those that lie inside `region`.
    void list_within(const Box& region, std::vector<ByteRange>& ranges) const;

private:
    std::vector<const Shard*> shards_;
    BoxIndex index_;
};

}  // namespace shardwright
