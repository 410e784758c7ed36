#pragma once

#include <map>

#include "core/checkpoint/stored_tensor.h"

namespace shardwright {

/// Gathers one tensor's shards from the files of several ranks, where ranks may store the same box.
class ShardCollector {
public:
    /// If the box is known already, this shard is a replica, and the result is the index of the shard that it repeats.
    std::optional<std::size_t> add(Shard shard);

    [[nodiscard]] const Shard& operator[](std::size_t index) const { return shards_[index]; }

    [[nodiscard]] std::shared_ptr<const StoredTensor> finish(DType dtype, const Dims& shape,
                                                             StoredTensor::Locator locator) &&;

private:
    std::vector<Shard> shards_;
    std::vector<Shard> replicas_;
    std::map<std::pair<Dims, Dims>, std::size_t> boxes_;
};

}  // namespace shardwright
