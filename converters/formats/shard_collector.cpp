#include "converters/formats/shard_collector.h"

namespace shardwright {

std::optional<std::size_t> ShardCollector::add(Shard shard) {
    const auto [known, is_new] = boxes_.try_emplace({shard.box.origin, shard.box.shape}, shards_.size());
    (is_new ? shards_ : replicas_).push_back(std::move(shard));
    return is_new ? std::nullopt : std::optional(known->second);
}

std::shared_ptr<const StoredTensor> ShardCollector::finish(DType dtype, const Dims& shape,
                                                           StoredTensor::Locator locator) && {
    boxes_.clear();
    return std::make_shared<StoredTensor>(dtype, shape, std::move(shards_), std::move(locator), std::move(replicas_));
}

}  // namespace shardwright
