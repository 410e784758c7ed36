#pragma once

#include "converters/transforms/lora/edits.h"

namespace shardwright::lora {

/// Which tensors of a base are one, once the adapters are in. An edit to any of them goes to their owner.
struct Ties {
    std::vector<std::size_t> owners;  ///< For each of the base's tensors.
    bool is_head_tied = false;
    bool is_head_untied =
        false;  ///< It was tied in the base, and an adapter gives it or the embedding values of its own.
};

[[nodiscard]] Ties ties_of(const BaseWeights& base, std::span<const Edits> adapters);

}  // namespace shardwright::lora
