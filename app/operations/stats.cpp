#include "app/operations/stats.h"

#include <algorithm>

#include "app/operations/inspection.h"
#include "converters/shardwright.h"
#include "core/base/text.h"
#include "core/checkpoint/mosaic.h"

namespace shardwright::operations {
namespace {

StatsResult measure(const Checkpoint& checkpoint, const StatisticsOptions& options, const EngineOptions& engine,
                    Progress& progress) {
    Inspection inspection(engine, progress);
    inspection.note_damage(checkpoint);
    std::vector<TensorStatistics> tensors = statistics_of(inspection.engine(), checkpoint.tensors, options);
    std::ranges::sort(tensors, natural_less, &TensorStatistics::name);
    for (const TensorStatistics& tensor : tensors) inspection.note_unreadable(tensor.name, tensor.unreadable);
    return {summary_of(checkpoint), std::move(tensors), inspection.warnings(), checkpoint.notices};
}

}  // namespace

StatsResult run_stats(const StatsRequest& request, Checkpoint opened, Progress& progress) {
    return measure(apply_input_options(std::move(opened), request.input), request.options, request.engine, progress);
}

StatsResult run_stats(const StatsRequest& request, Progress& progress) {
    progress.begin("Opening");
    return measure(open_input(request.input), request.options, request.engine, progress);
}

StatsResult run_stats(const Tensor& tensor, const Box& box, const EngineOptions& engine, Progress& progress) {
    Checkpoint part;
    part.tensors = {sliced(tensor, box)};
    return measure(part, {.by_shard = true}, engine, progress);
}

std::string command_line(const StatsRequest& request) {
    return fmt::format("shardwright stats {}{}{}", path_argument(request.input.path),
                       request.options.by_shard ? " --by shard" : "", input_arguments(request.input));
}

}  // namespace shardwright::operations
