#pragma once

#include "converters/trainers/resume.h"

namespace shardwright::api {

/// How long the command and the window read a step before they take it.
inline constexpr std::chrono::minutes usual_reading_time{1};

struct ResumeRequest {
    runs::ResumeRequest choice;
    /// Read all of a step before taking it. With neither this nor `choice.time_limit`, only indexes are read.
    bool deep = false;
    EngineOptions engine = {};
    /// Read only indexes, whatever the time limit is.
    bool quick = false;
};

/// Throws `not_found` only if the run has nothing to resume from.
[[nodiscard]] runs::Resumption run_resume(const ResumeRequest& request, Progress& progress);

}  // namespace shardwright::api
