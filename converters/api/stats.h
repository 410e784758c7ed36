#pragma once

#include <string>
#include <vector>

#include "converters/api/input.h"
#include "core/analysis/departures.h"
#include "core/analysis/statistics.h"
#include "core/base/diagnostic.h"

namespace shardwright::api {

struct StatsRequest {
    InputRequest input;
    StatisticsOptions options = {};
    EngineOptions engine = {};
};

struct StatsResult {
    std::string summary;  ///< As `summary_of` the checkpoint.
    std::vector<TensorStatistics> tensors;
    /// Damage and wrong checksums, which do not stop the reading.
    std::vector<std::string> warnings;
    Diagnostics notices;
    bool is_complete = true;  ///< Whether all of the checkpoint could be read.
    bool has_harm = false;    ///< Whether one among the notices counts against the checkpoint.
    /// By layer and expert, with the outliers. Null for a part of a tensor.
    SharedFigures figures = {};

    /// Whether all could be read, and nothing is amiss with it.
    [[nodiscard]] bool is_sound() const;
};

/// Reads every tensor, and leaves the figures in the cache. Throws if there is no number to measure.
[[nodiscard]] StatsResult run_stats(const StatsRequest& request, Progress& progress);

/// The statistics of `box` of a tensor, such as a shard's or a slice's, and of each shard's part of it. `tensors` has
/// one element, whose shards' boxes are relative to `box`. The tensor's model, `whole`, tells what is padding.
[[nodiscard]] StatsResult run_stats(const Tensor& tensor, const Box& box, const EngineOptions& engine,
                                    Progress& progress, const Model* whole = nullptr,
                                    const std::function<void(const Tile&)>& on_tile = {});

/// A tensor at one step of a run.
struct HistoryPoint {
    std::size_t step = 0;  ///< A position in `History::steps`.
    double norm = 0;       ///< Of the finite numbers.
    /// ‖now − before‖, and that over ‖before‖. Nothing if the step before has no such tensor of this shape.
    std::optional<double> change = std::nullopt;
    std::optional<double> relative_change = std::nullopt;
    std::int64_t non_finite = 0;
};

struct TensorHistory {
    std::string name;
    std::vector<HistoryPoint> points;  ///< For the steps where it exists and can be read.
};

struct HistoryStep {
    std::filesystem::path path;
    std::optional<std::int64_t> number;
    std::shared_ptr<const StepFigures> figures = {};  ///< Null if it does not open.
};

struct History {
    std::vector<HistoryStep> steps;  ///< The finished ones, oldest first.
    std::vector<TensorHistory> tensors;
    /// The position of the first step in which any tensor has a NaN or an infinity, other than in padding or a mask.
    std::optional<std::size_t> first_non_finite;
    std::vector<std::string> non_finite_tensors;  ///< In that step.
    std::shared_ptr<const std::vector<RunRow>> rows;
    RunCourse course;
    /// Whether all that the finished steps hold could be read.
    bool is_complete = true;
    std::vector<std::string> warnings;
    Diagnostics notices;
};

struct HistoryRequest {
    InputRequest input;       ///< Its path is a run.
    std::string tensor = {};  ///< Only this one, by its name after the input options. Empty for all.
    EngineOptions engine = {};
    bool afresh = false;  ///< Reads again what the cache knows.
};

[[nodiscard]] History run_history(const HistoryRequest& request, Progress& progress);

/// The shell command that does what `request` says.
[[nodiscard]] std::string command_line(const StatsRequest& request);
[[nodiscard]] std::string command_line(const HistoryRequest& request);

}  // namespace shardwright::api
