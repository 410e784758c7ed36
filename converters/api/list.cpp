#include "converters/api/list.h"

#include <algorithm>

#include "converters/api/inspection.h"
#include "converters/formats/megatron/buckets.h"
#include "core/analysis/hash.h"

namespace shardwright::api {

ListResult run_list(const ListRequest& request, Progress& progress) {
    progress.begin("Opening");
    const InputRequest& input = request.input;
    Checkpoint stored = entries_of(step_named(input), input);
    Checkpoint buckets;
    std::ranges::copy_if(stored.tensors, std::back_inserter(buckets.tensors), megatron::is_bucket);
    ListResult result{list(apply_input_options(std::move(stored), input)), {}};
    if (!request.sha256) return result;

    const Checkpoint& listed = result.listing.checkpoint;
    const Engine engine(request.engine, progress);
    listed.require_sound();
    result.hashes = sha256_of_tensors(engine, listed);
    const bool is_whole = input.selection.include.empty() && input.selection.exclude.empty();
    if (request.with_buckets && is_whole && find_code(listed.notices, "buckets-mapped") != nullptr) {
        const std::vector<std::string> hashes = sha256_of_tensors(engine, buckets);
        for (std::size_t i = 0; i < hashes.size(); ++i) result.buckets.emplace_back(buckets.tensors[i], hashes[i]);
    }
    return result;
}

}  // namespace shardwright::api
