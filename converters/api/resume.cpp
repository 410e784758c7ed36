#include "converters/api/resume.h"

#include "converters/shardwright.h"

namespace shardwright::api {

runs::Resumption run_resume(const ResumeRequest& request, Progress& progress) {
    if (request.deep && request.quick) throw Error(ErrorKind::usage, "--quick and --deep cannot go together");
    progress.begin("Choosing");
    const Engine engine(request.engine, progress);
    runs::ResumeRequest choice = request.choice;
    if (request.deep || request.quick) choice.time_limit.reset();
    return resume(choice, request.deep || choice.time_limit ? &engine : nullptr);
}

}  // namespace shardwright::api
