#pragma once

#include <span>

#include "core/training/detail/global_index.h"

namespace shardwright::training::detail {

/// A box of a tensor that ranks want, and those who can each provide all of it.
struct SourceBox {
    /// A position in the index of what is wanted. The box may reach beyond that tensor's shape.
    std::size_t tensor;
    Box box;
    /// Ascending.
    std::vector<int> ranks;
    /// Whether its elements must first be made in a buffer, band after band: read from a file, or cast.
    bool is_made = false;
    /// On those ranks: the elements in C order or, if they are made, the device on which that happens.
    Memory memory = {};
};

/// A stretch of a SourceBox's elements in C order.
struct Band {
    std::size_t source_box;
    Box box;
};

/// The part of a band that lies in one block of one rank.
struct BoxTransfer {
    Box box;
    int sender;
    /// A position among the sender's bands of the round.
    std::size_t band;
    Holder receiver;
};

/// One rank's share in a round.
struct Round {
    std::vector<Band> bands;
    /// Those that it sends or receives, in an order that all ranks agree on.
    std::vector<BoxTransfer> transfers;
    /// For the bands that it makes, and for transfers that are scattered in the memory that they leave or enter.
    std::int64_t buffer_bytes = 0;
};

/// What a stretch of `bytes` takes of a round's buffer.
[[nodiscard]] std::int64_t buffer_space(std::int64_t bytes);

/// Whether the elements of `part` follow each other in a C-order array that holds `whole`.
[[nodiscard]] bool is_contiguous(const Box& part, const Box& whole);

/// Plans how every holder in `wanted` gets its elements from `source_boxes`, which must not overlap. A rank takes from
/// itself what it can, and what nobody wants is left out. All ranks get the same number of rounds. A round takes at
/// most `memory` bytes of buffer on each, unless a single band needs more.
[[nodiscard]] std::vector<Round> plan_exchange(const GlobalIndex& wanted, std::span<const SourceBox> source_boxes,
                                               int rank, int ranks, std::int64_t memory);

}  // namespace shardwright::training::detail
