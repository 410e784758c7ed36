#pragma once

#include <thread>

#include "core/base/progress.h"

namespace shardwright::cli {

/// Draws a job's progress on standard error while it lives, if that is a terminal, and then erases it.
class ProgressBar {
public:
    ProgressBar(const Progress& progress, bool is_quiet);

private:
    std::jthread drawer_;
};

}  // namespace shardwright::cli
