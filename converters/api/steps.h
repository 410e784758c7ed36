#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "converters/trainers/condition.h"

namespace shardwright::api {

struct StepsRequest {
    std::filesystem::path run;
    /// Also open each finished step's index, to find missing and short files.
    bool check = false;
};

struct ListedStep {
    runs::Step step;
    runs::Condition condition;
    std::int64_t bytes = 0;
    /// Whether it is the step that the run stands for when it is given as a path.
    bool is_latest = false;
};

struct StepsResult {
    std::string convention;  ///< Empty if the folder holds no steps.
    /// Oldest first, version by version.
    std::vector<ListedStep> steps;
    Diagnostics warnings;
};

[[nodiscard]] StepsResult run_steps(const StepsRequest& request, Progress& progress);

}  // namespace shardwright::api
