#pragma once

#include "core/analysis/check.h"

namespace shardwright::gui {

/// Where in a checkpoint something is. What is not known, or does not apply, is empty.
struct Spot {
    std::string tensor = {};  ///< By its name in the files.
    /// Where the tensor stacks them, these choose the plane.
    std::optional<std::int64_t> layer = std::nullopt;
    std::optional<std::int64_t> expert = std::nullopt;
    int rank = unknown_rank;
    std::optional<Dims> index = std::nullopt;  ///< Of an element, in the whole tensor.
    std::string file = {};                     ///< By its name within the checkpoint.

    [[nodiscard]] static Spot of(const Finding& finding) {
        return {.tensor = finding.tensor, .rank = finding.rank, .index = finding.index, .file = finding.file};
    }
};

}  // namespace shardwright::gui
