#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"

/// The distributed optimizer as a `dp_reshardable` save has it.
namespace shardwright::megatron {

/// Whether `name` is of a bucket, or of an object that goes with the buckets.
[[nodiscard]] bool is_of_buckets(std::string_view name);

/// One gradient buffer of a model-parallel rank.
struct StoredBuffer {
    /// Of its parameters.
    DType dtype{};
    /// For each bucket, its vectors by their kind: "param", "exp_avg", "exp_avg_sq". None has padding at its end.
    std::vector<std::map<std::string, Tensor>> buckets;
};

/// One of the chained optimizers.
struct StoredOptimizer {
    /// By model-parallel rank, which counts the tensor-parallel ones fastest, then the experts', then the stages.
    std::map<int, std::vector<StoredBuffer>> ranks;
    /// Its state dict, with the groups of all ranks.
    Value state;
    bool is_of_experts = false;
};

/// Throws unless the buckets are all that their ranks recorded, and all of the optimizer's state.
[[nodiscard]] std::vector<StoredOptimizer> stored_optimizers(const Checkpoint& checkpoint);

}  // namespace shardwright::megatron
