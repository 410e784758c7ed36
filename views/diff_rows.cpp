#include "views/diff_rows.h"

#include <fmt/core.h>

namespace shardwright::views {
namespace {

DiffRow row_of(Verdict verdict, const Comparison& comparison) {
    return {verdict, comparison.name, comparison.name, comparison.name, &comparison};
}

DiffRow row_of(const MismatchGroup& group, const std::vector<Comparison>& mismatches) {
    DiffRow row = row_of(Verdict::differs, mismatches[group.members.front()]);
    if (group.members.size() == 1) return row;
    row.label = fmt::format("{}  ({})", group.label, group.members.size());
    for (const std::size_t member : group.members) row.members.push_back(row_of(Verdict::differs, mismatches[member]));
    return row;
}

std::vector<LayerGrid::Cell> cells_of(const Diff& diff) {
    std::vector<LayerGrid::Cell> cells;
    for (const auto* comparisons : {&diff.equal, &diff.mismatches, &diff.undecided}) {
        for (const Comparison& comparison : *comparisons) {
            if (!comparison.is_of_tensors()) continue;
            const bool is_equal = comparisons == &diff.equal;
            const std::optional<double> change = is_equal ? 0 : comparison.relative_l2;
            cells.push_back({comparison.name, is_equal || change != 0.0 ? change : std::nullopt});
        }
    }
    return cells;
}

}  // namespace

DiffRows::DiffRows(Diff diff)
    : diff_(std::move(diff)),
      by_layer_(std::make_shared<LayerGrid::Arrangement>(LayerGrid::Arrangement::of(cells_of(diff_)))) {
    const auto add = [this](DiffRow row) { rows_[static_cast<int>(row.verdict)].push_back(std::move(row)); };
    for (const MismatchGroup& group : fold_mismatches(diff_.mismatches)) add(row_of(group, diff_.mismatches));
    for (const Comparison& comparison : diff_.undecided) add(row_of(Verdict::unreadable, comparison));
    for (const Renamed& pair : diff_.renamed) add({Verdict::renamed, pair.left, pair.left, pair.right});
    for (const std::string& name : diff_.only_left) add({Verdict::only_left, name, name, {}});
    for (const std::string& name : diff_.only_right) add({Verdict::only_right, name, {}, name});
    for (const Comparison& comparison : diff_.equal) add(row_of(Verdict::equal, comparison));
}

std::size_t DiffRows::count(Verdict verdict) const {
    return verdict == Verdict::differs ? diff_.mismatches.size() : with(verdict).size();
}

}  // namespace shardwright::views
