#include "converters/api/merge.h"

#include <algorithm>

#include "converters/api/adapters.h"
#include "converters/shardwright.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

/// A merge is a conversion whose source has adapters.
ConvertRequest as_conversion(const MergeRequest& request) {
    if (request.adapters.empty()) throw Error(ErrorKind::usage, "name an adapter to merge");
    ConvertRequest conversion = request.output;
    conversion.source.adapters = request.adapters;
    conversion.measure = request.measure;
    return conversion;
}

lora::Merge merge_into(Checkpoint base, const MergeRequest& request) {
    const Changes changes = changes_of(as_conversion(request));
    return merge_adapters(described(std::move(base), changes.input), changes.input, changes.dtype, changes.engine);
}

Checkpoint open_base(const MergeRequest& request) {
    return open_checkpoint(request.output.source.path, request.output.source.step);
}

}  // namespace

MergePreview preview_merge(const MergeRequest& request) {
    Checkpoint base = open_base(request);
    lora::Merge merge = merge_into(base, request);
    return {std::move(base), std::move(merge.model.checkpoint), std::move(merge.plan)};
}

lora::Report measure_merge(const MergeRequest& request, Progress& progress) {
    const lora::Merge merge = merge_into(open_base(request), request);
    fill_tallies(merge, Engine(request.output.engine, progress));
    return merge.report();
}

MergeReport run_merge(const MergeRequest& request, Progress& progress, const Launcher* launcher) {
    progress.begin("Planning");
    const ConvertRequest conversion = as_conversion(request);
    ConvertReport report = run_conversion(conversion, prepare_conversion(conversion), progress, launcher);
    return {report.merge.value_or(lora::Report()), std::move(report)};
}

std::string outcome_of(const lora::Report& report) {
    const auto replaced = static_cast<std::size_t>(std::ranges::count_if(
        report.weights, [](const auto& weight) { return weight.contributions.back().kind.ends_with("replaced"); }));
    std::string text =
        fmt::format("{} updated, {}{} untouched.", counted(report.weights.size() - replaced, "weight"),
                    replaced > 0 ? fmt::format("{} replaced, ", replaced) : "", counted(report.untouched, "tensor"));
    if (!report.overall) return text;
    return fmt::format("{} The update is {:.3g}% of the weights' size, and rounding loses {:.1f}% of it.", text,
                       100 * report.overall->update, 100 * report.overall->lost);
}

}  // namespace shardwright::api
