#pragma once

#include <filesystem>

#include "converters/api/diff.h"
#include "core/analysis/triage.h"

namespace shardwright::api {

/// What stands above the rows of a comparison.
struct DiffHeading {
    std::string verdict = {};  ///< "All 272 weights are equal; 35 settings are only on the right"
    std::string detail = {};   ///< Sentences on the weight that stands out, and on the other sections.
    bool is_same = false;      ///< All was compared, it is all equal, and both sides are sound.
    std::string left = {};
    std::string right = {};
    std::string command = {};
    /// How the names were matched, and all warnings.
    std::vector<std::string> remarks = {};
};

/// `report` is null for a comparison that has not come to its end.
[[nodiscard]] DiffHeading heading_of(const Triage& triage, const DiffRequest& request, const DiffSides& sides,
                                     const DiffReport* report);

/// A row for each entry, in UTF-8 with a byte order mark. Text that a spreadsheet would take for a formula, a number or
/// a date gets an apostrophe before it, and so does text that starts with one.
[[nodiscard]] std::string csv_of(const Triage& triage);

/// One page that loads nothing and runs nothing.
[[nodiscard]] std::string html_of(const Triage& triage, const DiffHeading& heading);

/// Throws unless `target` ends in .csv or .html.
void require_export_suffix(const std::filesystem::path& target);

/// Writes one or the other, whole or not at all, and replaces any file that is there.
void export_diff(const Triage& triage, const DiffHeading& heading, const std::filesystem::path& target);

}  // namespace shardwright::api
