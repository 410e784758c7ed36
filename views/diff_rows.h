#pragma once

#include <memory>

#include "core/analysis/triage.h"
#include "core/base/progress.h"

namespace shardwright::views {

enum class DiffColumn : std::uint8_t { name, why, left, right, share, largest, relative, peers, cosine };
inline constexpr int diff_column_count = 9;

/// Which entries of a comparison are listed, and in what order.
struct DiffQuery {
    DiffSection section = DiffSection::weights;
    /// Without one, all but the equal entries, unless there are no others.
    std::optional<DiffStatus> only = std::nullopt;
    std::string words = {};  ///< As for a NameFilter. Plain words may be in the reason too.
    /// Without one, the worst come first and layers that differ alike are folded.
    std::optional<DiffColumn> sorted_by = std::nullopt;
    bool is_descending = false;
};

struct DiffRow {
    const DiffEntry* entry;             ///< Of a group, its worst member's.
    std::string group = {};             ///< The label of a group.
    std::vector<DiffRow> members = {};  ///< Of a group.

    [[nodiscard]] const std::string& label() const { return members.empty() ? entry->name : group; }
};

/// The answer to a query. Making one takes time in proportion to the comparison, so do it in a job.
struct DiffRows {
    std::shared_ptr<const Triage> triage;
    std::vector<DiffRow> rows = {};
    double largest_relative = 0;  ///< Of those that are finite.

    [[nodiscard]] static DiffRows of(std::shared_ptr<const Triage> triage, const DiffQuery& query,
                                     const Progress& progress);
};

/// What a column of figures holds. Nothing where that does not apply, and for the columns of text.
[[nodiscard]] std::optional<double> figure_in(DiffColumn column, const DiffEntry& entry);
/// The same for the columns of text.
[[nodiscard]] std::string text_in(DiffColumn column, const DiffEntry& entry);

}  // namespace shardwright::views
