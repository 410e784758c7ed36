#pragma once

#include "converters/trainers/resume.h"

namespace shardwright::api {

struct ResumeRequest {
    runs::ResumeRequest choice;
    /// Read all of a step and check its checksums before taking it.
    bool deep = false;
    EngineOptions engine = {};
};

/// Throws `not_found` only if the run has nothing to resume from.
[[nodiscard]] runs::Resumption run_resume(const ResumeRequest& request, Progress& progress);

}  // namespace shardwright::api
