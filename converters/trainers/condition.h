#pragma once

#include "converters/trainers/opening.h"
#include "converters/trainers/reading.h"
#include "core/analysis/check.h"
#include "core/checkpoint/format.h"

namespace shardwright::runs {

enum class State : std::uint8_t {
    finished,      ///< And sound, as far as it was looked at.
    unfinished,    ///< By the trainer's own signs.
    damaged,       ///< A file is missing or short, or fails its checksum, or a weight is NaN or zero-filled.
    unloadable,    ///< Sound, but converted to a form that its trainer does not load.
    unchecked,     ///< Finished, but it holds something that we cannot read.
    unrecognised,  ///< Finished, but in no known format.
    unreadable,    ///< The system refused a read. `examine` throws that; a listing goes on.
};

[[nodiscard]] std::string_view name_of(State state);

struct Condition {
    State state = State::finished;
    /// Why it is in any other state, without a full stop.
    std::string cause = {};
    /// Set if its numbers were read.
    std::optional<Coverage> coverage = std::nullopt;
    /// The label of its weights, if it opened.
    std::string weights = {};
};

/// The checks of what `step` has beside its checkpoint's entries: "companions" for files, "other-parts" for folders
/// if it has any, and "unread" if anything that may hold tensors is left. Damage that the checkpoint records is not
/// reported again.
[[nodiscard]] std::vector<Check> check_other_parts(const OpenedStep& step, std::span<const Format> formats,
                                                   const Reading& reading);

/// What a step is wanted for.
enum class Use : std::uint8_t { training, weights };

/// Looks at the trainer's signs, holds the step's files against their indexes, and then reads as `reading` says.
/// Throws if the system refuses a read, since that says nothing about the step.
[[nodiscard]] Condition examine(const Step& step, std::span<const Format> formats, const Reading& reading = {},
                                Use use = Use::training);

}  // namespace shardwright::runs
