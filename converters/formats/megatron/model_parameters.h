#pragma once

#include "converters/formats/megatron/flat_buffers.h"
#include "core/checkpoint/checkpoint.h"

/// The parameters that Megatron's modules have, as the weights of a torch_dist save show them.
namespace shardwright::megatron {

/// One layer's or expert's parameter, before tensor parallelism cuts it.
struct ModelParameter {
    struct Part {
        const Tensor* weight;
        Box box;
        /// The axis along which the weight is stored in equal chunks, and how many those are.
        std::size_t axis;
        std::int64_t chunks;
    };

    /// With the numbers of its layer and expert: "decoder.layers.3.mlp.experts.5.linear_fc1.weight".
    std::string name;
    /// Several where Megatron saves its rows under several names, as it does those of Mamba's projection.
    std::vector<Part> parts;
    std::optional<std::int64_t> expert;

    /// What one of `ranks` tensor-parallel ranks has of it. Each saved its own chunks, so no rule is needed.
    [[nodiscard]] RankParameter on_rank(int rank, int ranks) const;
};

/// They point into `checkpoint`.
[[nodiscard]] std::vector<ModelParameter> parameters_in(const Checkpoint& checkpoint);

/// Gives those whose modules are known their turns: with Transformer Engine's layers, and with Megatron's own.
void give_turns(std::span<RankParameter> parameters);

}  // namespace shardwright::megatron
