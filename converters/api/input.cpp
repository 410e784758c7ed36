#include "converters/api/input.h"

#include "converters/api/buckets.h"
#include "converters/api/pipeline.h"
#include "converters/shardwright.h"
#include "converters/transforms/translate/megatron_args.h"
#include "core/base/error.h"
#include "core/storage/local/staged_target.h"

namespace shardwright::api {

InputRequest combined(const InputRequest& both, const InputRequest& side) {
    const auto prepend = [](auto& own, const auto& shared) { own.insert(own.begin(), shared.begin(), shared.end()); };
    InputRequest request = side;
    prepend(request.selection.include, both.selection.include);
    prepend(request.selection.exclude, both.selection.exclude);
    prepend(request.renaming.strip_prefixes, both.renaming.strip_prefixes);
    prepend(request.renaming.rules, both.renaming.rules);
    prepend(request.adapters, both.adapters);
    prepend(request.allow, both.allow);
    prepend(request.families, both.families);
    request.selection.weights_only = side.selection.weights_only || both.selection.weights_only;
    if (!side.step) request.step = both.step;
    if (side.names.empty()) request.names = both.names;
    if (side.recipe.empty()) request.recipe = both.recipe;
    if (side.hf_assets.empty()) request.hf_assets = both.hf_assets;
    if (side.fill_from.empty()) request.fill_from = both.fill_from;
    if (!side.vocab_size) request.vocab_size = both.vocab_size;
    return request;
}

Model described(Checkpoint checkpoint, const InputRequest& request) {
    Model model = Model::of(std::move(checkpoint), Families::with(request.families));
    recipes::recover_args(model);
    return model;
}

Model model_of(Model stored, const InputRequest& request) {
    // Recovering a trainer's settings reads its values, which a mere listing can do without.
    if (request.translation().changes_names() || request.vocab_size || !request.adapters.empty()) {
        recipes::recover_args(stored);
    }
    return Pipeline(std::move(stored), request).for_reading();
}

Model model_of(Checkpoint checkpoint, const InputRequest& request) {
    map_buckets_for(checkpoint, request);
    return model_of(Model::of(std::move(checkpoint), Families::with(request.families)), request);
}

Checkpoint apply_input_options(Checkpoint checkpoint, const InputRequest& request) {
    return model_of(std::move(checkpoint), request).checkpoint;
}

Checkpoint open_input(const InputRequest& request) {
    return apply_input_options(open_checkpoint(request.path, request.step), request);
}

void refuse_target_in_input(const InputRequest& request, const std::filesystem::path& target) {
    for (const AdapterRequest& adapter : request.adapters) refuse_target_in_input({adapter.path}, target);
    if (request.path.empty() || target.empty() || !overlaps(target, runs::local_path(request.path))) return;
    throw Error(ErrorKind::usage, "the target {} overlaps the source {}. A source is never changed: write elsewhere.",
                target.string(), request.path.string());
}

}  // namespace shardwright::api
