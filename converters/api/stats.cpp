#include "converters/api/stats.h"

#include <algorithm>
#include <numeric>

#include "converters/api/inspection.h"
#include "converters/api/scanner.h"
#include "converters/checks/model_facts.h"
#include "converters/shardwright.h"
#include "core/base/text.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::api {
namespace {

StatsResult result_of(const Checkpoint& checkpoint, std::vector<TensorStatistics> tensors,
                      std::vector<std::string> warnings) {
    std::ranges::sort(tensors, natural_less, &TensorStatistics::name);
    // What a missing file held may not be among the tensors at all.
    const bool is_complete = checkpoint.damage.empty() &&
                             std::ranges::all_of(tensors, [](const auto& tensor) { return tensor.unreadable.empty(); });
    return {summary_of(checkpoint), std::move(tensors), std::move(warnings), checkpoint.notices, is_complete};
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
    Checkpoint stored = entries_of(step_named(request.input), request.input);
    const Diagnostics opened = stored.notices;
    Identity identity = identity_of(stored);
    const Model model = model_of(std::move(stored), request.input);
    const Checkpoint& checkpoint = model.checkpoint;
    if (checkpoint.damage.empty() && totals_of(checkpoint).elements == 0 &&
        std::ranges::none_of(checkpoint.tensors, is_empty_weight)) {
        throw Error(ErrorKind::usage,
                    refusal("nothing-measured", "{}: there is no tensor with elements, so nothing can be measured.",
                            checkpoint.label));
    }
    std::vector<TensorStatistics> tensors(checkpoint.tensors.size());
    Scanner::Pass pass{.tensors = std::vector<std::size_t>(tensors.size()), .options = request.options};
    pass.options.facts = checks::model_facts_of(model);
    std::iota(pass.tensors.begin(), pass.tensors.end(), 0);
    pass.on_measured = [&](std::size_t tensor, Measured& found) { tensors[tensor] = std::move(found.statistics); };
    const SharedFigures figures =
        Scanner(checkpoint, std::move(identity), request.input).read(pass, request.engine, progress);
    excuse_fresh_weights(checkpoint.tensors, tensors);

    StatsResult result = result_of(checkpoint, std::move(tensors), figures->warnings);
    result.figures = figures;
    result.has_harm = !harms_of_source(checkpoint.notices, opened, request.input.allow).empty();
    return result;
}

StatsResult run_stats(const Tensor& tensor, const Box& box, const EngineOptions& engine, Progress& progress,
                      const Model* whole, const std::function<void(const Tile&)>& on_tile) {
    const bool is_all = box == Box::whole(tensor.shape);
    Checkpoint part;
    part.tensors = {is_all ? tensor : sliced(tensor, box)};
    ModelFacts facts = whole != nullptr ? checks::model_facts_of(*whole, {&tensor, 1})
                                        : checks::model_facts_of(Model::of(part), {&tensor, 1});
    if (const auto rows = facts.true_rows.find(tensor.name); rows != facts.true_rows.end()) {
        rows->second -= box.origin.front();
    }
    Inspection inspection(engine, progress);
    const auto map = std::make_shared<const ModelMap>(ModelMap::of(part.tensors));
    const FiguresJob job{part.tensors.data(), map->tensors.data()};
    std::vector<TensorStatistics> tensors(1);
    std::shared_ptr<const TensorFigures> read;
    measure_figures(inspection.engine(), {&job, 1}, {.by_shard = true, .facts = std::move(facts), .on_tile = on_tile},
                    [&](std::size_t, Measured found) {
                        tensors.front() = std::move(found.statistics);
                        read = std::make_shared<const TensorFigures>(std::move(found.figures));
                    });
    excuse_fresh_weights(part.tensors, tensors);
    inspection.note_unreadable(tensor.name, tensors.front().unreadable);
    StatsResult result = result_of(part, std::move(tensors), inspection.warnings());
    if (is_all) {
        result.figures = std::make_shared<const CheckpointFigures>(CheckpointFigures::of(part.tensors, map, {read}));
    }
    // That a slice is zeros says nothing of the weight.
    if (!is_all) {
        std::erase_if(result.tensors.front().flaws, [](const Flaw& flaw) { return flaw.code == Code("zero-filled"); });
    }
    return result;
}

}  // namespace shardwright::api
