#pragma once

#include <string>
#include <vector>

#include "converters/api/input.h"
#include "core/analysis/diff.h"
#include "core/base/diagnostic.h"

namespace shardwright::api {

struct DiffRequest {
    /// Each side's path, and the options for it alone.
    InputRequest left;
    InputRequest right;
    /// The options for both sides. It has no path.
    InputRequest both = {};
    DiffOptions options = {};
    EngineOptions engine = {};
};

/// The two sides as they are compared: with the input options applied, names matched, and without padding rows.
struct DiffSides {
    Checkpoint left;
    Checkpoint right;
    /// Whether one among their notices counts against a side.
    bool has_harm = false;
    /// A sentence for each thing that was done unasked to pair their tensors.
    std::vector<std::string> matching = {};
    /// The settings by which they compute differently. A report has them among its mismatches, as "config.NAME".
    std::vector<SettingDifference> settings = {};
    /// What to do about entries that could not be paired, if anything can be.
    std::optional<Diagnostic> hint = std::nullopt;
};

struct DiffReport {
    Diff diff;
    /// The text of the sides' hint, which is among the notices too. Empty if there is none.
    std::string hint;
    /// Damage and wrong checksums, which do not stop the reading.
    std::vector<std::string> warnings;
    Diagnostics notices;
    std::int64_t left_bytes = 0;
    std::int64_t right_bytes = 0;
    double seconds = 0;
};

/// Opens both sides, applies the input options and matches the names. Reads only a head that may be tied.
[[nodiscard]] DiffSides prepare_diff(const DiffRequest& request);

/// Throws if the sides hold nothing to compare.
[[nodiscard]] DiffReport run_diff(const DiffRequest& request, const DiffSides& sides, Progress& progress);

/// The shell command that does what `request` says.
[[nodiscard]] std::string command_line(const DiffRequest& request);

/// "254 equal · 37 differ · 12 only left"
[[nodiscard]] std::string outcome_of(const Diff& diff);

}  // namespace shardwright::api
