#pragma once

#include <array>
#include <memory>

#include "core/analysis/diff.h"
#include "views/layer_grid.h"

namespace shardwright::views {

/// What became of a name in a comparison, in the order in which they are listed.
enum class Verdict : std::uint8_t { differs, unreadable, renamed, only_left, only_right, equal };
inline constexpr std::size_t verdict_count = 6;

struct DiffRow {
    Verdict verdict;
    std::string label;
    /// Its names on the two sides; empty for a side that lacks it. Those of a group are its worst member's.
    std::string left;
    std::string right;
    const Comparison* comparison = nullptr;
    std::vector<DiffRow> members = {};  ///< Of repeated layers that differ alike.
};

/// A Diff arranged for showing. Making one may take a while, so do it in a job.
class DiffRows {
public:
    explicit DiffRows(Diff diff);
    /// Rows point into the Diff's vectors, so it can be moved but not copied.
    DiffRows(DiffRows&&) = default;

    [[nodiscard]] const std::vector<DiffRow>& with(Verdict verdict) const { return rows_[static_cast<int>(verdict)]; }
    /// Of names, not of rows.
    [[nodiscard]] std::size_t count(Verdict verdict) const;
    [[nodiscard]] const std::shared_ptr<const LayerGrid::Arrangement>& by_layer() const { return by_layer_; }

private:
    Diff diff_;
    std::array<std::vector<DiffRow>, verdict_count> rows_;
    std::shared_ptr<const LayerGrid::Arrangement> by_layer_;
};

}  // namespace shardwright::views
