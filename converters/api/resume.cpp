#include "converters/api/resume.h"

#include "converters/shardwright.h"

namespace shardwright::api {

runs::Resumption run_resume(const ResumeRequest& request, Progress& progress) {
    progress.begin("Choosing");
    const Engine engine(request.engine, progress);
    return resume(request.choice, request.deep ? &engine : nullptr);
}

}  // namespace shardwright::api
