#include "app/cli/convert_output.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>

#include "app/cli/terminal.h"
#include "converters/api/merge.h"
#include "converters/api/report_json.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

using api::ConvertReport;

constexpr std::size_t max_listed_files = 16;
constexpr std::size_t max_listed_names = 24;
constexpr std::size_t max_list_length = 400;
/// Enough for every projection of a dense model of 126 layers, but not for one row an expert.
constexpr std::size_t max_listed_weights = 1000;
constexpr std::size_t abridged_weights = 24;

/// The most memory that this process has had so far. After planning, that is what the index and the plan take.
std::int64_t peak_memory() {
    std::ifstream status("/proc/self/status");
    std::int64_t kibibytes = 0;
    for (std::string word; status >> word;) {
        if (word == "VmHWM:") status >> kibibytes;
    }
    return kibibytes * kibibyte;
}

void print_plan(const ConvertReport& report) {
    Table table({{"FILE"}, {"SIZE", true}});
    for (const PlannedFile& file : std::span(report.files).first(std::min(report.files.size(), max_listed_files))) {
        table.add({file.name, format_bytes(file.size)});
    }
    if (report.files.size() > max_listed_files) {
        table.add({"and " + counted(report.files.size() - max_listed_files, "more file")}, Style::dim);
    }
    print("\n");
    table.print();
    print(fmt::format("\nIt needs {} of the {} free.\nIn memory it needs {} for the plan, and at most {} of buffers.\n",
                      format_bytes(report.file_bytes), format_bytes(report.free_bytes), format_bytes(peak_memory()),
                      format_bytes(report.memory_bytes)));
    if (report.file_bytes > report.free_bytes) print(styled(Style::bold, "There is not enough free space.") + "\n");
}

std::vector<std::string> cells_of(const lora::WeightReport& weight) {
    std::vector<std::string> kinds;
    std::vector<std::string> ranks;
    std::vector<std::string> scales;
    for (const lora::Contribution& part : weight.contributions) {
        kinds.push_back(part.kind);
        if (part.rank > 0) ranks.push_back(std::to_string(part.rank));
        if (!part.kind.ends_with("replaced")) scales.push_back(fmt::format("{:.4g}", part.scale));
    }
    std::vector<std::string> cells{weight.name, join(kinds, ", "), join(ranks, ", "), join(scales, ", "), "", ""};
    if (weight.figures) {
        cells[4] = fmt::format("{:.3g}%", 100 * weight.figures->update);
        cells[5] = fmt::format("{:.1f}%", 100 * weight.figures->lost);
    }
    return cells;
}

void print_weights(const lora::Report& report) {
    std::vector<Table::Column> columns{{"WEIGHT"}, {"KIND"}, {"RANK", true}, {"SCALE", true}};
    if (report.overall) columns.insert(columns.end(), {{"UPDATE", true}, {"LOST", true}});
    Table table(columns);
    std::vector<lora::WeightReport> weights = report.weights;
    if (weights.size() > max_listed_weights) {
        std::ranges::stable_sort(weights, std::greater(), [](const lora::WeightReport& weight) {
            return weight.figures ? weight.figures->lost : 0;
        });
        weights.resize(abridged_weights);
    }
    for (const lora::WeightReport& weight : weights) {
        std::vector<std::string> cells = cells_of(weight);
        cells.resize(columns.size());
        table.add(std::move(cells));
    }
    if (const std::size_t more = report.weights.size() - weights.size(); more > 0) {
        table.add({fmt::format("and {} that lose no more; --json lists all", counted(more, "weight"))}, Style::dim);
    }
    print("\n");
    table.print();
}

void print_adapters(const lora::Report& report) {
    for (const lora::AdapterReport& adapter : report.adapters) {
        print(fmt::format("Add  {}: {} · {}{}\n", styled(Style::bold, adapter.label), adapter.kind,
                          counted(adapter.tensors, "tensor"),
                          adapter.scale != 1 ? fmt::format(" · times {}", adapter.scale) : ""));
    }
}

void print_summary(const ConvertReport& report) {
    std::string target = fmt::format("{} · {}", report.format, counted(report.tensors, "tensor"));
    if (report.shards > report.tensors) target += " in " + counted(report.shards, "shard");
    if (!report.layout.empty()) target += " · " + report.layout;
    print(fmt::format("From {}: {}\n", styled(Style::bold, report.source), report.source_summary));
    if (report.merge) print_adapters(*report.merge);
    print(fmt::format("To   {}: {} · {}\n", styled(Style::bold, report.target), printable(target),
                      format_bytes(report.tensor_bytes)));
    const auto left_out =
        std::ranges::count_if(report.outcomes, [](const auto& outcome) { return outcome.targets.empty(); });
    if (left_out > 0) {
        print(fmt::format("Of the source's {}, {} go into the target and {} are left out.\n",
                          counted(report.outcomes.size(), "tensor"), std::ssize(report.outcomes) - left_out, left_out));
    }
}

void print_losses_and_notices(const ConvertReport& report) {
    Diagnostics notices = report.notices;
    std::erase_if(notices, [](const Diagnostic& notice) { return notice.code == "step-chosen"; });  // "From" names it.
    for (const Omission& omission : report.omissions) {
        const bool is_abridged =
            omission.names.size() > max_listed_names ||
            (omission.names.size() > 3 && api::describe(omission, max_listed_names).size() > max_list_length);
        Diagnostic left_out =
            note("left-out", "Not in the target: {}.{}", api::describe(omission, is_abridged ? 3 : max_listed_names),
                 is_abridged ? " --json lists all." : "");
        omission.kind == Omission::Kind::lost ? print_loss(left_out.text) : notices.push_back(std::move(left_out));
    }
    print_diagnostics(notices);
}

}  // namespace

void print_report(const ConvertReport& report, const CommonOptions& common, bool lists_weights) {
    if (common.json) {
        Json all = api::json_of(report);
        all["peak_memory_bytes"] = peak_memory();
        print(dump_json(all, 1) + "\n");
    }
    const bool has_summary = !common.json && (!common.quiet || !report.is_written);
    if (has_summary) print(styled(report.is_written ? Style::good : Style::bold, api::outcome_of(report)) + "\n");
    if (has_summary && report.replaced) {
        print(fmt::format("{} the checkpoint at {}: {} in {}.\n", report.is_written ? "Replaced" : "It would replace",
                          printable(report.target), format_bytes(report.replaced->bytes),
                          counted(report.replaced->files, "file")));
    }
    print_losses_and_notices(report);
    if (!has_summary) return;
    print_summary(report);
    if (report.merge) print(api::outcome_of(*report.merge) + "\n");
    if (report.merge && lists_weights) print_weights(*report.merge);
    if (!report.is_written) print_plan(report);
}

}  // namespace shardwright::cli
