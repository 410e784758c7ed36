#include "converters/api/stats.h"

#include <algorithm>

#include "converters/api/inspection.h"
#include "converters/checks/true_rows.h"
#include "converters/shardwright.h"
#include "core/base/text.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::api {
namespace {

StatsResult measure(const Checkpoint& checkpoint, StatisticsOptions options, const EngineOptions& engine,
                    Progress& progress) {
    Inspection inspection(engine, progress);
    inspection.note_damage(checkpoint);
    options.true_rows = checks::true_rows_of(checkpoint);
    std::vector<TensorStatistics> tensors = statistics_of(inspection.engine(), checkpoint.tensors, options);
    std::ranges::sort(tensors, natural_less, &TensorStatistics::name);
    for (const TensorStatistics& tensor : tensors) inspection.note_unreadable(tensor.name, tensor.unreadable);
    // What a missing file held may not be among the tensors at all.
    const bool is_complete = checkpoint.damage.empty() &&
                             std::ranges::all_of(tensors, [](const auto& tensor) { return tensor.unreadable.empty(); });
    return {summary_of(checkpoint), std::move(tensors), inspection.warnings(), checkpoint.notices, is_complete};
}

}  // namespace

StatsResult run_stats(const StatsRequest& request, Progress& progress) {
    progress.begin("Opening");
    return measure(open_input(request.input), request.options, request.engine, progress);
}

StatsResult run_stats(const Tensor& tensor, const Box& box, const EngineOptions& engine, Progress& progress) {
    Checkpoint part;
    part.tensors = {sliced(tensor, box)};
    return measure(part, {.by_shard = true}, engine, progress);
}

}  // namespace shardwright::api
