#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "views/shade.h"

namespace shardwright::views {

/// A figure for each weight of a model, by module and layer, against the median of its module. It may be made on any
/// thread.
struct ModuleTable {
    /// One layer's, or one expert's, weight.
    struct Entry {
        std::size_t module = 0;  ///< A position in the labels.
        std::optional<std::int64_t> layer = std::nullopt;
        std::optional<std::int64_t> expert = std::nullopt;
        /// Of the kind `ratio` it holds the figure itself, which the table divides by the median.
        Shade shade = {};
    };

    struct Cell {
        int column = 0;
        Shade shade = {};
        std::size_t entry = 0;  ///< Where it stands for several, the gravest.
    };

    struct Row {
        std::string label;
        std::vector<Cell> cells = {};  ///< By column.
        /// What it unfolds into: a row for each expert.
        std::vector<Row> parts = {};
    };

    struct Position {
        int row = 0;
        int part = -1;  ///< -1 in the row itself.
        int column = 0;
        bool operator==(const Position&) const = default;
    };

    /// The modules that have layers or experts, in the order of the labels, and then one row for all other weights.
    std::vector<Row> rows;
    /// The first layer of each column. Beyond a few hundred layers a column holds several.
    std::vector<std::int64_t> layers;
    int columns = 0;
    std::vector<Position> positions;  ///< Of each entry.

    /// The weights outside the layers are held against each other only if `are_all_peers`.
    [[nodiscard]] static ModuleTable of(std::span<const std::string> labels, std::span<const Entry> entries,
                                        bool are_all_peers = false);
};

}  // namespace shardwright::views
