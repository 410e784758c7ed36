#pragma once

#include "converters/runs/resume.h"

namespace shardwright::operations {

struct ResumeRequest {
    runs::ResumeRequest choice;
    /// Read all of a step and check its checksums before taking it.
    bool deep = false;
    EngineOptions engine = {};
};

/// Throws `not_found` only if the run has nothing to resume from.
[[nodiscard]] runs::Resumption run_resume(const ResumeRequest& request, Progress& progress);

}  // namespace shardwright::operations
