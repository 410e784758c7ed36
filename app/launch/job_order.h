#pragma once

#include "converters/api/merge.h"
#include "converters/api/option.h"
#include "converters/api/validate.h"

namespace shardwright::launch {

/// What a job needs beside its request.
struct JobMeans {
    api::Arguments general = {};  ///< `--device`, `--threads` and `--memory`, as far as they are given.
    Totals source = {};           ///< For guessing the time and the memory.
};

/// One piece of work, for a shell here and for Slurm.
struct JobCommand {
    std::string line = {};  ///< It starts with "shardwright".
    std::string script = {};
};

/// A command line that is to run in a process of its own.
struct JobOrder {
    std::string title = {};
    std::string working_folder = {};
    std::string target = {};  ///< Empty unless it writes a checkpoint.
    JobCommand command = {};
    /// The same without `--force`, which was consent for one write.
    JobCommand repetition = {};

    [[nodiscard]] JobOrder again() const { return {title, working_folder, target, repetition, repetition}; }
};

/// These leave the title empty. They may read a suite.
[[nodiscard]] JobOrder job_order(const api::ConvertRequest& request, const JobMeans& means);
[[nodiscard]] JobOrder job_order(const api::MergeRequest& request, const JobMeans& means);
[[nodiscard]] JobOrder job_order(const api::ValidateRequest& request, const JobMeans& means);

/// What follows the program's name in a command line, from the space on.
[[nodiscard]] std::string_view after_program(std::string_view line);

}  // namespace shardwright::launch
