#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/interruption.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

using operations::ConvertReport;

constexpr std::size_t max_listed_files = 16;
constexpr std::size_t max_listed_names = 24;

void print_json(const ConvertReport& report) {
    Json files = Json::array();
    for (const PlannedFile& file : report.files) files.push_back({{"name", file.name}, {"bytes", file.size}});
    Json left_out = Json::array();
    for (const Omission& omission : report.omissions) {
        left_out.push_back({{"reason", omission.reason}, {"names", omission.names}});
    }
    const Json json{
        {"source", report.source},
        {"target", report.target},
        {"format", report.format},
        {"layout", report.layout.empty() ? Json() : Json(report.layout)},
        {"tensors", report.tensors},
        {"shards", report.shards},
        {"ranks", report.ranks},
        {"tensor_bytes", report.tensor_bytes},
        {"bytes", report.file_bytes},
        {"free_bytes", report.free_bytes},
        {"memory_bytes", report.memory_bytes},
        {"files", files},
        {"uncovered", report.uncovered},
        {"left_out", left_out},
        {"notes", report.notices},
        {"warnings", report.findings},
        {"written", report.is_written},
        {"verified", report.is_verified},
        {"seconds", report.seconds},
    };
    print(dump_json(json, 1) + "\n");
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
    print(fmt::format("\nDry run: nothing was written. It needs {} of the {} free, and at most {} of buffers.\n",
                      format_bytes(report.file_bytes), format_bytes(report.free_bytes),
                      format_bytes(report.memory_bytes)));
}

void print_summary(const ConvertReport& report) {
    std::string target = fmt::format("{} · {}", report.format, counted(report.tensors, "tensor"));
    if (report.shards > report.tensors) target += " in " + counted(report.shards, "shard");
    if (!report.layout.empty()) target += " · " + report.layout;
    print(fmt::format("From {}: {}\n", styled(Style::bold, printable(report.source)), report.source_summary));
    print(fmt::format("To   {}: {} · {}\n", styled(Style::bold, printable(report.target)), target,
                      format_bytes(report.tensor_bytes)));
    if (!report.is_written) {
        print_plan(report);
        return;
    }
    print(styled(Style::good, operations::outcome_of(report)) + "\n");
}

}  // namespace

int run(const ConvertCommand& command, const OutputOptions& output) {
    const ConvertReport report = [&] {
        Progress progress;
        const ProgressBar bar(progress, output.quiet);
        progress.begin("Planning");
        const operations::PreparedConversion prepared = operations::prepare_conversion(command.request);
        const Interruption interruption(progress);
        return operations::run_conversion(command.request, prepared, progress);
    }();

    for (const std::string& finding : report.findings) print_warning(finding);
    if (output.json) {
        print_json(report);
        for (const std::string& notice : report.notices) print_note(notice);
        return exit_fine;
    }
    if (!output.quiet || !report.is_written) print_summary(report);
    for (const Omission& omission : report.omissions) {
        const bool is_abridged = omission.names.size() > max_listed_names;
        print_note(fmt::format("Not in the target: {}.{}",
                               operations::describe(omission, is_abridged ? 3 : max_listed_names),
                               is_abridged ? " --json lists all." : ""));
    }
    for (const std::string& notice : report.notices) print_note(notice);
    return exit_fine;
}

}  // namespace shardwright::cli
