#include "converters/api/gate.h"

#include "converters/checks/config_check.h"
#include "converters/checks/quantization.h"
#include "converters/checks/training_state.h"
#include "converters/transforms/translate/conventions.h"
#include "converters/transforms/translate/hf_export.h"
#include "core/analysis/checks/index_checks.h"
#include "core/base/units.h"

namespace shardwright::api {

Diagnostics check_for_trainer(const Model& result) {
    Diagnostics found;
    for (const Check& check : {checks::check_config(result), checks::check_empty_weights(result.checkpoint)}) {
        if (check.status != CheckStatus::fail || check.findings.empty()) continue;
        const Finding& first = check.findings.front();
        found.push_back(harm("model-incomplete",
                             "The trainer would not load the target, for {}. The first is '{}': {}.",
                             counted(check.findings.size(), "fault"), first.tensor, first.message)
                            .with({"to", "dcp", "Write the entries as they are"}));
    }
    return found;
}

Diagnostics check_side_files(const Model& result) {
    try {
        std::ignore = result.config.readable_given();
        recipes::require_whole_assets(result.checkpoint);
        return {};
    } catch (const Error& error) {
        if (error.kind() != ErrorKind::damaged) throw;
        return {harm("side-file-damaged", "The target would get a copy of a file that cannot be read: {}", error.what())
                    .with({"hf-assets", "FOLDER", "Take the config and the tokenizer from there"})};
    }
}

Diagnostics check_result(const WriteJob& job, const Model& model) {
    Diagnostics found = checks::check_quantized_plan(job.source(), model.config, job.plan());
    append(found, checks::check_training_state(job.source(), job.plan()));
    if (recipes::conventions_of(job.format().name).is_trainers) {
        Model written = model.with(job.source());
        written.follow_trainer();  // Its format has written the settings, and those are what the trainer reads.
        append(found, check_for_trainer(written));
    }
    return found;
}

}  // namespace shardwright::api
