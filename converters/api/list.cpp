#include "converters/api/list.h"

#include "converters/api/inspection.h"
#include "core/analysis/hash.h"

namespace shardwright::api {

ListResult run_list(const ListRequest& request, Progress& progress) {
    progress.begin("Opening");
    const InputRequest& input = request.input;
    ListResult result{list(apply_input_options(entries_of(step_named(input), input), input)), {}};
    if (request.sha256) {
        result.listing.checkpoint.require_sound();
        result.hashes = sha256_of_tensors(Engine(request.engine, progress), result.listing.checkpoint);
    }
    return result;
}

}  // namespace shardwright::api
