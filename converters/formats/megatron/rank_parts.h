#pragma once

#include "converters/formats/megatron/parameter_names.h"
#include "converters/formats/megatron/rank_merge.h"

namespace shardwright::megatron {

/// One rank's piece of a parameter, and its place in the whole model.
struct RankPart {
    const Tensor* tensor;
    const RankState* holder;
    std::size_t chunk;
    ParameterName name;  ///< Its layer and expert are numbered across all ranks.
    /// Whether its layers are all alike, so that torch_dist keeps them in one tensor.
    bool is_stacked = false;
    /// Which of how many parts it is, if tensor parallelism cuts the parameter.
    int tp_index = 0;
    int tp_count = 1;

    [[nodiscard]] bool is_of_experts() const { return name.key.find(".experts.") != std::string::npos; }

    /// What torch_dist calls the parameter `key` of the same layer.
    [[nodiscard]] std::string logical_name(const std::string& key) const;

    /// The indices on the axes that torch_dist puts in front: the layer, then the expert.
    [[nodiscard]] Dims place_in_stack() const;
};

/// A part for each tensor of `ranks`, which must outlive them.
[[nodiscard]] std::vector<RankPart> parts_of(const std::vector<RankState>& ranks, const ModelFacts& facts);

}  // namespace shardwright::megatron
