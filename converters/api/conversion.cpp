#include "converters/api/conversion.h"

#include <algorithm>
#include <numeric>

#include "converters/api/adapters.h"
#include "converters/api/buckets.h"
#include "converters/api/gate.h"
#include "converters/api/replaceable.h"
#include "converters/api/step_target.h"
#include "converters/api/zero_in_step.h"
#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/buckets.h"
#include "converters/formats/megatron/fsdp_optimizer.h"
#include "converters/formats/torch/archive.h"
#include "converters/model/layout/bound_state.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"
#include "converters/model/trainer_settings.h"
#include "converters/trainers/paths.h"
#include "converters/transforms/translate/conventions.h"
#include "converters/transforms/translate/hf_selection.h"

namespace shardwright {
namespace {

/// A HybridModel has two layers for each of most configs. `layers=` may count either kind.
void count_hybrid_layers(const Model& model, Mesh& mesh) {
    if (mesh.uneven_layers().empty() || find_weight_ending(model.checkpoint, "decoder.final_norm.weight") == nullptr) {
        return;
    }
    const auto given = std::reduce(mesh.uneven_layers().begin(), mesh.uneven_layers().end(), std::int64_t{0});
    if (given == recipes::layer_count_of(model) && 2 * given == megatron::layers_of(model.checkpoint)) {
        mesh = mesh.with_layers_split(2);
    }
}

void fit_to_layout(Model& model, ConversionOptions& options) {
    if (!options.layout) {
        options.saved_on = saved_mesh(model.checkpoint);
        return;
    }
    count_hybrid_layers(model, options.layout->mesh);
    drop_layout_bound_state(model.checkpoint, options.layout->mesh);
    options.layout->model = rules_for(model);
}

/// A trainer's files of state are copied as they are, so nothing else would look at their CRCs.
void add_checksums_of_copies(Checkpoint& result) {
    for (const SharedSource& file : result.side_files) {
        const std::string& name = file->name();
        if (!name.ends_with(".pt") && !name.ends_with(".pth") && !name.ends_with(".bin")) continue;
        std::ranges::move(torch::storage_checksums(file), std::back_inserter(result.checksums));
    }
}

/// Whether an optimizer that Megatron-FSDP has saved must take another form for the target.
bool leaves_fsdp_form(const Format& format, const api::InputRequest& input) {
    const recipes::Conventions conventions = recipes::conventions_of(format.name);
    return format.name != "megatron-fsdp" && !input.selection.weights_only && !conventions.holds_only_weights &&
           (conventions.is_trainers || input.translation().changes_names());
}

}  // namespace

void settle_like(ConversionOptions& options, const api::InputRequest& input) {
    if (!options.like || (options.layout && options.like->settings)) return;
    options.like = std::make_shared<const Checkpoint>(api::described(*options.like, input).checkpoint);
    if (!options.layout) options.layout = layout_of(*options.like);
}

Conversion::Conversion(Checkpoint source, const Format& asked, const std::filesystem::path& target,
                       ConversionOptions options, Changes changes)
    : allowed_(options.allow) {
    allowed_.insert(allowed_.end(), changes.input.allow.begin(), changes.input.allow.end());
    options.allow = changes.input.allow = allowed_;
    settle_like(options, changes.input);
    if (!changes.input.path.empty()) options.other_inputs.push_back(runs::local_path(changes.input.path).string());
    for (const api::AdapterRequest& adapter : changes.input.adapters) {
        if (!adapter.path.empty()) options.other_inputs.push_back(runs::local_path(adapter.path).string());
    }

    api::open_zero_for_other_trainer(source, asked, changes.input, options);
    const api::StepTarget step(source, asked, options);
    const Format& format = step.format();
    if (api::needs_mapped_buckets(source, changes.input, format, options, changes.dtype)) megatron::map_buckets(source);
    if (leaves_fsdp_form(format, changes.input)) megatron::take_reshardable_optimizer(source);
    provenance_ = api::Provenance(source);

    const bool is_translated = changes.input.translation().changes_names();
    Model opened = api::described(std::move(source), changes.input);
    api::Pipeline pipeline(std::move(opened), std::move(changes.input), changes.dtype, changes.engine);
    Model result = pipeline.for_target(format, options, provenance_);
    merge_ = std::move(pipeline.merge());
    if (merge_) {
        for (const SharedSource& file : merge_->adapter_files) options.other_inputs.push_back(file->label());
        append(result.checkpoint.notices, merge_->plan.notices);
    }
    if (format.has_shards) fit_to_layout(result, options);
    // An export has read them already, and refuses for itself.
    const bool is_export = recipes::conventions_of(format.name).holds_only_weights;
    const Diagnostics of_side_files = is_export ? Diagnostics() : api::check_side_files(result);
    options.described = std::make_shared<const Model>(result.with({}));
    const Format& writer = step.arrange(result, target, options, is_translated);
    add_checksums_of_copies(result.checkpoint);
    ReplaceGuard guard = guard_for(result.checkpoint, api::paths_written(result.checkpoint, writer));
    job_ = std::make_unique<WriteJob>(std::move(result.checkpoint), writer, target, options, std::move(guard));
    job_->add_notices(api::check_result(*job_, result));
    if (plan().is_folder) job_->add_notices(of_side_files);
    refuse_harms(plan().notices, allowed_);
}

std::vector<api::TensorOutcome> Conversion::outcomes() const {
    return provenance_.outcomes(source(), plan().omissions);
}

Diagnostics Conversion::judge_merge() const {
    if (!merge_) return {};
    merge_->require_effect();
    Diagnostics found = merge_->report().notices;
    const Diagnostics& planned = merge_->plan.notices;
    std::erase_if(found, [&](const Diagnostic& diagnostic) { return std::ranges::count(planned, diagnostic) > 0; });
    refuse_harms(found, allowed_);
    return found;
}

Diagnostics Conversion::run(const Engine& engine, const Delegate& delegate) const {
    Diagnostics of_merge;
    Diagnostics found = job_->run(engine, [&] { of_merge = judge_merge(); }, delegate);
    append(found, of_merge);
    return found;
}

Diagnostics Conversion::rehearse(const Engine& engine, bool measure) const {
    if (!merge_) return {};
    if (!measure) {
        merge_->probe_effect();
        return {};
    }
    api::fill_tallies(*merge_, engine);
    return judge_merge();
}

}  // namespace shardwright
