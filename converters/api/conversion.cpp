#include "converters/api/conversion.h"

#include <algorithm>

#include "converters/api/adapters.h"
#include "converters/api/replaceable.h"
#include "converters/api/step_target.h"
#include "converters/checks/config_check.h"
#include "converters/checks/quantization.h"
#include "converters/checks/training_state.h"
#include "converters/model/layout/bound_state.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"
#include "converters/trainers/paths.h"
#include "converters/transforms/translate/conventions.h"
#include "converters/transforms/translate/megatron_args.h"
#include "core/analysis/checks/index_checks.h"
#include "core/base/units.h"

namespace shardwright {
namespace {

/// The pipeline needs the layout, which `like` may give only through its args.
void settle_like(ConversionOptions& options) {
    if (!options.like) return;
    Checkpoint like = *options.like;
    recipes::recover_args(like);
    if (!options.layout) options.layout = layout_of(like);
    options.like = std::make_shared<const Checkpoint>(std::move(like));
}

void fit_to_layout(Model& model, ConversionOptions& options) {
    if (!options.layout) {
        options.saved_on = saved_mesh(model.checkpoint);
        return;
    }
    drop_layout_bound_state(model.checkpoint, options.layout->mesh);
    options.layout->model = rules_for(model);
}

/// A trainer loads only a whole model. For transformers, the export makes its own checks.
Diagnostics check_for_trainer(const Checkpoint& result, const std::shared_ptr<const Families>& families) {
    Diagnostics found;
    for (const Check& check : {checks::check_config(result, families), checks::check_empty_weights(result)}) {
        if (check.status != CheckStatus::fail || check.findings.empty()) continue;
        const Finding& first = check.findings.front();
        found.push_back(harm("model-incomplete",
                             "The trainer would not load the target, for {}. The first is '{}': {}.",
                             counted(check.findings.size(), "fault"), first.tensor, first.message)
                            .with({"to", "dcp", "Write the entries as they are"}));
    }
    return found;
}

/// The checks that need the result and its plan. The job has the checkpoint of `model` by now.
Diagnostics check_result(const WriteJob& job, const Model& model) {
    Diagnostics found = checks::check_quantized_plan(job.source(), model.config, job.plan());
    append(found, checks::check_training_state(job.source(), job.plan()));
    if (recipes::conventions_of(job.format().name).is_trainers) {
        append(found, check_for_trainer(job.source(), model.families));
    }
    return found;
}

}  // namespace

Conversion::Conversion(Checkpoint source, const Format& format, const std::filesystem::path& target,
                       ConversionOptions options, Changes changes)
    : provenance_(source), allowed_(options.allow) {
    allowed_.insert(allowed_.end(), changes.input.allow.begin(), changes.input.allow.end());
    options.allow = changes.input.allow = allowed_;
    settle_like(options);
    if (!changes.input.path.empty()) options.other_inputs.push_back(runs::local_path(changes.input.path).string());
    for (const api::AdapterRequest& adapter : changes.input.adapters) {
        if (!adapter.path.empty()) options.other_inputs.push_back(runs::local_path(adapter.path).string());
    }

    const api::StepTarget step(source);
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
    const Format& writer = *step.arrange(result.checkpoint, format, target, is_translated);
    ReplaceGuard guard = guard_for(result.checkpoint, api::paths_written(result.checkpoint, writer));
    job_ = std::make_unique<WriteJob>(std::move(result.checkpoint), writer, target, options, std::move(guard));
    job_->add_notices(check_result(*job_, result));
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
