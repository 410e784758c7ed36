#pragma once

#include <QString>
#include <unordered_map>

#include "converters/api/run_follower.h"
#include "views/colors.h"
#include "views/shade.h"

namespace shardwright::gui {

/// A run's state, arranged and worded for the page. It is made in a job and never changes. Steps are given by their
/// positions, and rows by those in `RunState::rows`.
struct RunSheet {
    /// What a cell is held against.
    enum class Measure : std::uint8_t { norm, change };

    /// What is said of a step. An unread one has no word.
    struct Mark {
        QString word = {};
        views::Tone tone = views::Tone::muted;
        QString remark = {};
    };

    api::SharedRunState state;
    std::vector<Mark> marks = {};
    std::vector<std::size_t> order = {};  ///< The rows, worst first.
    /// By row: its RMS in the first step in which that is not zero.
    std::vector<float> first_rms = {};
    /// By step: the last before it that has been read.
    std::vector<std::optional<std::size_t>> read_before = {};
    std::unordered_map<std::size_t, Departure> departures = {};  ///< By row.
    QString verdict = {};
    QString reasons = {};

    [[nodiscard]] static RunSheet of(api::SharedRunState state);

    [[nodiscard]] std::size_t steps() const { return state->steps.size(); }
    [[nodiscard]] const RunRow& row_at(std::size_t row) const { return (*state->rows)[row]; }
    /// Null if it has not been read.
    [[nodiscard]] const StepFigures* figures_at(std::size_t step) const { return state->steps[step].figures.get(); }
    /// Its number, or else its name.
    [[nodiscard]] QString name_of(std::size_t step) const;
    [[nodiscard]] views::Shade shade_of(std::size_t row, std::size_t step, Measure measure) const;
    /// "Step 5000 · rank 3 · RMS 0.051, 2.5× step 4000", and what is wrong there, on a line of its own.
    [[nodiscard]] QString text_of(std::size_t row, std::size_t step) const;
};

using SharedSheet = std::shared_ptr<const RunSheet>;

}  // namespace shardwright::gui
