#include "converters/api/merge.h"

#include <algorithm>

#include "app/launch/shared_conversion.h"
#include "converters/api/adapters.h"
#include "converters/shardwright.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

Checkpoint open_base(const MergeRequest& request) {
    return open_checkpoint(request.output.source.path, request.output.source.step);
}

lora::Merge merge_into(Checkpoint base, const MergeRequest& request) {
    lora::MergeOptions options = merge_options(request.output.source, request.output.dtype);
    options.engine = request.output.engine;
    return merge_adapters(std::move(base), request.adapters, options);
}

void fill_tallies(const lora::Merge& merge, const EngineOptions& options, Progress& progress) {
    std::vector<TensorJob> jobs;
    jobs.reserve(merge.updated.size());
    for (const Tensor& weight : merge.updated) jobs.push_back({&weight});
    Engine(options, progress).run("Measuring", jobs, [](const Tile&) {});
}

}  // namespace

MergePreview preview_merge(const MergeRequest& request) {
    Checkpoint base = open_base(request);
    lora::Merge merge = merge_into(base, request);
    return {std::move(base), std::move(merge.result), std::move(merge.plan)};
}

lora::Report measure_merge(const MergeRequest& request, Progress& progress) {
    const lora::Merge merge = merge_into(open_base(request), request);
    fill_tallies(merge, request.output.engine, progress);
    return merge.report();
}

PreparedMerge prepare_merge(const MergeRequest& request) {
    Checkpoint base = open_base(request);
    const std::string base_summary = summary_of(base);
    lora::Merge merge = merge_into(std::move(base), request);
    merge.require_fit();
    for (const AdapterRequest& adapter : request.adapters) {
        refuse_target_in_input({adapter.path}, runs::local_path(request.output.target));
    }
    Checkpoint adapters;
    adapters.files = merge.adapter_files;
    refuse_overlap(adapters, runs::local_path(request.output.target));
    ConvertRequest output = request.output;
    output.source.hf_assets.clear();  // The merge has added and corrected them.
    PreparedConversion prepared = prepare_conversion(output, merge.result);
    prepared.report.source_summary = base_summary;
    merge.narrow_to(select(merge.result, output.source.selection));
    return {std::move(merge), std::move(prepared)};
}

MergeReport run_merge(const MergeRequest& request, Progress& progress) {
    progress.begin("Planning");
    const PreparedMerge prepared = prepare_merge(request);
    const lora::Merge& merge = prepared.merge;
    MergeReport report{merge.plan, {}};
    const auto judge = [&] {
        merge.require_effect();
        report.merge = merge.report();
    };
    if (request.output.dry_run && request.measure) {
        fill_tallies(merge, request.output.engine, progress);
        judge();
    } else if (request.output.dry_run) {
        merge.probe_effect();
    }
    report.output =
        run_conversion(request.output, prepared.output, progress, judge, on_ranks(request, prepared, progress));

    return report;
}

std::string command_line(const MergeRequest& request) {
    const ConvertRequest& output = request.output;
    const AdapterRequest first = request.adapters.empty() ? AdapterRequest() : request.adapters.front();
    std::string line = fmt::format("shardwright merge {} {} {}{}", path_argument(output.source.path),
                                   path_argument(first.path), path_argument(output.target), options_of(first));
    for (std::size_t i = 1; i < request.adapters.size(); ++i) {
        line +=
            fmt::format(" --adapter {}{}", path_argument(request.adapters[i].path), options_of(request.adapters[i]));
    }
    const std::string without_options = command_line(ConvertRequest{{output.source.path}, output.target});
    line += command_line(output).substr(without_options.size());
    return request.measure && output.dry_run ? line + " --measure" : line;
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
