#pragma once

#include "core/analysis/run_figures.h"

/// Where a run leaves the course that it was on. Weights grow in any sound training, fastest at first, and from nothing
/// if they start at zero. So a change counts only as far as neither the weight's past nor its peers explain it.
namespace shardwright {

struct Departure {
    enum class Kind : std::uint8_t { grows, shrinks, non_finite, blank };

    std::size_t row = 0;
    std::size_t step = 0;  ///< The first that is off course, as a position among the steps.
    Kind kind = Kind::grows;
    /// The RMS at its furthest, which is at `furthest`, over that of the last step before. 1 for a flaw.
    double ratio = 1;
    std::size_t furthest = 0;
};

/// Of the steps that have been read. Steps are given by their positions.
struct RunCourse {
    /// At most one for a row. The worst first, and what came before the first NaN or blank ahead of that.
    std::vector<Departure> departures = {};
    std::optional<std::size_t> first_departure = std::nullopt;
    /// The last undamaged one before that, or of all if the run does not depart.
    std::optional<std::size_t> last_sound = std::nullopt;
};

/// `steps` are oldest first.
[[nodiscard]] RunCourse course_of(std::span<const RunRow> rows, std::span<const RunStep> steps);

/// The step that a search for the first departure should read next. It halves the stretch before that, and while it
/// knows of none, spreads a few over the run. Nothing when the search is over.
[[nodiscard]] std::optional<std::size_t> next_to_search(std::span<const RunStep> steps, const RunCourse& course);

/// Goes on from the row's name: "grows 39×", "shrinks 20×", "holds NaN or infinity".
[[nodiscard]] std::string describe(const Departure& departure);

/// The rank to blame for `row` in `step`, or `unknown_rank`.
[[nodiscard]] int rank_to_blame(const StepFigures& step, std::size_t row);

}  // namespace shardwright
