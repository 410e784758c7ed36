#pragma once

#include "converters/transforms/lora/edits.h"

namespace shardwright::lora {

/// Which tensors of a base are one, once the adapters are in. An edit to any of them goes to their owner.
struct Ties {
    /// What becomes of an embedding and a head that the base has tied.
    enum class Head : std::uint8_t {
        as_it_was,
        replaced_apart,  ///< An adapter has a copy of its own of one of them.
        updated_apart,   ///< They start alike, whatever replaces them, and an update reached only one.
        stuck,           ///< They were trained apart, but the head's name cannot be told.
    };

    std::vector<std::size_t> owners;  ///< For each of the base's tensors.
    Head head = Head::as_it_was;

    [[nodiscard]] bool is_head_untied() const { return head == Head::replaced_apart || head == Head::updated_apart; }
};

[[nodiscard]] Ties ties_of(const BaseWeights& base, std::span<const Edits> adapters);

/// With `ensure_weight_tying`, PEFT saves one update under the names of both the embedding and the head. The trained
/// model has it once, although PEFT's own merge adds it twice.
[[nodiscard]] bool is_same_update(const Update& one, const Update& other);

}  // namespace shardwright::lora
