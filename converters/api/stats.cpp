#include "converters/api/stats.h"

#include <algorithm>

#include "converters/api/inspection.h"
#include "converters/checks/model_facts.h"
#include "converters/shardwright.h"
#include "core/base/text.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::api {
namespace {

StatsResult measure(const Checkpoint& checkpoint, const StatisticsOptions& options, const EngineOptions& engine,
                    Progress& progress) {
    Inspection inspection(engine, progress);
    inspection.note_damage(checkpoint);

    std::vector<TensorStatistics> tensors = statistics_of(inspection.engine(), checkpoint.tensors, options);
    std::ranges::sort(tensors, natural_less, &TensorStatistics::name);
    for (const TensorStatistics& tensor : tensors) inspection.note_unreadable(tensor.name, tensor.unreadable);
    inspection.note_wrong_checksums(checkpoint);
    // What a missing file held may not be among the tensors at all.
    const bool is_complete = checkpoint.damage.empty() &&
                             std::ranges::all_of(tensors, [](const auto& tensor) { return tensor.unreadable.empty(); });
    return {summary_of(checkpoint), std::move(tensors), inspection.warnings(), checkpoint.notices, is_complete};
}

}  // namespace

bool StatsResult::is_sound() const {
    const auto has_finding = [](const TensorStatistics& tensor) {
        return !tensor.flaws.empty() || tensor.has_odd_shard();
    };
    return is_complete && !has_harm && warnings.empty() && std::ranges::none_of(tensors, has_finding);
}

StatsResult run_stats(const StatsRequest& request, Progress& progress) {
    progress.begin("Opening");
    Checkpoint stored = open_checkpoint(request.input.path, request.input.step);
    const Diagnostics opened = stored.notices;
    const Model model = model_of(std::move(stored), request.input);
    const Checkpoint& checkpoint = model.checkpoint;
    if (checkpoint.damage.empty() && totals_of(checkpoint).elements == 0 &&
        std::ranges::none_of(checkpoint.tensors, is_empty_weight)) {
        throw Error(ErrorKind::usage,
                    refusal("nothing-measured", "{}: there is no tensor with elements, so nothing can be measured.",
                            checkpoint.label));
    }
    StatisticsOptions options = request.options;
    options.facts = checks::model_facts_of(model);
    StatsResult result = measure(checkpoint, options, request.engine, progress);
    result.has_harm = !harms_of_source(checkpoint.notices, opened, request.input.allow).empty();
    return result;
}

StatsResult run_stats(const Tensor& tensor, const Box& box, const EngineOptions& engine, Progress& progress,
                      const Checkpoint* whole) {
    const bool is_all = box == Box::whole(tensor.shape);
    Checkpoint part;
    part.tensors = {is_all ? tensor : sliced(tensor, box)};
    ModelFacts facts = checks::model_facts_of(Model::of(whole != nullptr ? *whole : part), {&tensor, 1});
    if (const auto rows = facts.true_rows.find(tensor.name); rows != facts.true_rows.end()) {
        rows->second -= box.origin.front();
    }
    StatsResult result = measure(part, {.by_shard = true, .facts = std::move(facts)}, engine, progress);
    // That a slice is zeros says nothing of the weight.
    if (!is_all) {
        std::erase_if(result.tensors.front().flaws, [](const Flaw& flaw) { return flaw.code == Code("zero-filled"); });
    }
    return result;
}

}  // namespace shardwright::api
