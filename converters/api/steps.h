#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "converters/trainers/condition.h"
#include "converters/trainers/run.h"

namespace shardwright::api {

struct StepsRequest {
    std::filesystem::path run;
    /// Also open each finished step's index, to find missing and short files.
    bool check = false;
};

struct ListedStep {
    runs::Step step;
    std::filesystem::path path;
    runs::Condition condition;
    std::int64_t bytes = 0;
    /// Whether it is the step that the run stands for when it is given as a path.
    bool is_latest = false;
};

struct StepsResult {
    /// The trainer whose names the steps have, and the one that saved the newest. Empty if the folder holds no steps.
    std::string convention;
    std::string trainer;
    /// Oldest first, version by version.
    std::vector<ListedStep> steps;
    Diagnostics warnings;
};

[[nodiscard]] StepsResult run_steps(const StepsRequest& request, Progress& progress);

}  // namespace shardwright::api
