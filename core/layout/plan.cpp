#include "core/layout/plan.h"

#include <algorithm>
#include <map>

#include "core/base/checked.h"
#include "core/tensor/box_index.h"

namespace shardwright {

std::int64_t Plan::total_bytes() const {
    std::int64_t total = 0;
    for (const PlannedFile& file : files) total = checked_add(total, file.size);
    return total;
}

std::vector<RankFlow> flows_of(const Checkpoint& checkpoint, const Plan& plan) {
    std::map<std::pair<int, int>, std::int64_t> bytes;
    for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
        const Tensor& tensor = checkpoint.tensors[i];
        const BoxIndex targets(tensor.shape, plan.tensors[i]);
        for (const Shard& from : tensor.source->shards()) {
            for (const std::size_t candidate : targets.candidates(from.box)) {
                const PlannedShard& to = plan.tensors[i][candidate];
                const auto common = intersect(from.box, to.box);
                if (!common) continue;
                bytes[{std::max(from.rank, 0), std::max(to.rank, 0)}] += volume(common->shape) * width_of(tensor.dtype);
            }
        }
    }
    std::vector<RankFlow> flows;
    flows.reserve(bytes.size());
    for (const auto& [ranks, count] : bytes) flows.push_back({ranks.first, ranks.second, count});
    return flows;
}

}  // namespace shardwright
