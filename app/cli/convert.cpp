#include "app/cli/convert.h"

#include <nlohmann/json.hpp>

#include <fstream>

#include "app/cli/input_options.h"
#include "app/cli/interruption.h"
#include "app/cli/launch_options.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "converters/api/merge.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

using api::ConvertReport;

constexpr int max_ranks = 65536;
constexpr std::size_t max_listed_files = 16;
constexpr std::size_t max_listed_names = 24;
constexpr std::size_t max_list_length = 400;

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
    print(
        fmt::format("\nDry run: nothing was written. It needs {} of the {} free.\nIn memory it needs {} for the plan, "
                    "and at most {} of buffers.\n",
                    format_bytes(report.file_bytes), format_bytes(report.free_bytes), format_bytes(peak_memory()),
                    format_bytes(report.memory_bytes)));
    if (report.file_bytes > report.free_bytes) print(styled(Style::bold, "There is not enough free space.") + "\n");
}

void print_summary(const ConvertReport& report) {
    std::string target = fmt::format("{} · {}", report.format, counted(report.tensors, "tensor"));
    if (report.shards > report.tensors) target += " in " + counted(report.shards, "shard");
    if (!report.layout.empty()) target += " · " + report.layout;
    print(fmt::format("From {}: {}\n", styled(Style::bold, report.source), report.source_summary));
    print(fmt::format("To   {}: {} · {}\n", styled(Style::bold, report.target), printable(target),
                      format_bytes(report.tensor_bytes)));
    const auto left_out =
        std::ranges::count_if(report.outcomes, [](const auto& outcome) { return outcome.targets.empty(); });
    if (left_out > 0 || report.outcomes.size() != report.tensors) {
        print(fmt::format("Of the source's {}, {} go into the target and {} are left out.\n",
                          counted(report.outcomes.size(), "tensor"), std::ssize(report.outcomes) - left_out, left_out));
    }
    if (report.replaced) {
        print(fmt::format("{} the checkpoint at {}: {} in {}.\n", report.is_written ? "Replaced" : "It would replace",
                          printable(report.target), format_bytes(report.replaced->bytes),
                          counted(report.replaced->files, "file")));
    }
    if (!report.is_written) {
        print_plan(report);
        return;
    }
    print(styled(Style::good, api::outcome_of(report)) + "\n");
}

/// It reads every weight, so it gets the checks and warnings of a merge.
ConvertReport convert_with_adapters(const api::ConvertRequest& conversion, Progress& progress) {
    api::MergeRequest request{conversion, conversion.source.adapters};
    request.output.source.adapters.clear();
    const Interruption interruption(progress);
    auto [merge, report] = api::run_merge(request, progress);
    report.notices.push_back(
        note("merged", "Merged {}: {}", counted(merge.adapters.size(), "adapter"), api::outcome_of(merge)));
    for (const Diagnostic& notice : merge.notices) {
        (notice.severity == Severity::note ? report.notices : report.findings).push_back(notice);
    }
    return std::move(report);
}

class ConvertCommand final : public Command {
public:
    void declare(const Options& options) override {
        options.argument("SOURCE", request_.source.path, path_help);
        options.argument("TARGET", request_.target, "Appears whole or not at all");
        declare_input_options(options, request_.source);
        declare_output_options(options, request_);
        options.examples(R"(  shardwright convert ckpt resharded --layout fsdp=2,tp=4 --verify
  shardwright convert megatron-run hf --to hf --dtype bf16
  shardwright convert hf megatron-run --to megatron-dist --layout tp=2,pp=4
  shardwright convert model.pt sharded --to dcp --layout tp=2 --rules rules.json --dry-run)");
    }

    int run(const CommonOptions& common) override {
        request_.engine = common.engine;
        const ConvertReport report = [&] {
            Progress progress;
            const ProgressBar bar(progress, common.quiet);
            if (!request_.source.adapters.empty()) return convert_with_adapters(request_, progress);
            progress.begin("Planning");
            const api::PreparedConversion prepared = api::prepare_conversion(request_);
            const Interruption interruption(progress);
            return api::run_conversion(request_, prepared, progress);
        }();
        if (common.json) print(dump_json(json_of(report), 1) + "\n");
        print_report(report, common);
        return exit_fine;
    }

private:
    api::ConvertRequest request_;
};

}  // namespace

void declare_output_options(const Options& options, api::ConvertRequest& request) {
    std::vector<std::string> formats;
    for (const Format& format : api::target_formats()) formats.emplace_back(format.name);
    const Options group = options.group("Output");
    group.option("--to", "FORMAT", request.format, join(formats, ", ") + " (default: the source's)");
    group.option("--layout", "LAYOUT", request.layout, "fsdp=8, tp=2,pp=4 or data=2,model=4 (default: the source's)");
    group.option("--like", "CHECKPOINT", request.like, "Take the mesh of another checkpoint, or else its shards");
    group.option("--rules", "FILE", request.rules, "How to cut tensors that the built-in rules do not know");
    group.option("--dtype", "TYPE", request.dtype, "Cast floating-point tensors");
    group.option("--max-file-size", "SIZE", request.max_file_size, "Split into files (safetensors: 5G by default)");
    group.flag("--dry-run", request.dry_run, "Check and print the plan; write nothing");
    group.flag("--verify", request.verify, "Read the result back and compare it before it takes its name");
    group.flag("--force", request.force, "Replace TARGET, once the new one is complete");

    const Options ranks = options.group("Ranks");
    const auto set_ranks = [&request](const std::string& text) {
        request.ranks = count_from("--ranks", text, max_ranks);
    };
    ranks.option("--ranks", "N", set_ranks, "Divide the writing among N processes, started through MPI");
    declare_launch_options(ranks, request.launch);
}

Json json_of(const ConvertReport& report) {
    Json files = Json::array();
    for (const PlannedFile& file : report.files) files.push_back({{"name", file.name}, {"bytes", file.size}});
    Json left_out = Json::array();
    for (const Omission& omission : report.omissions) {
        left_out.push_back({{"reason", omission.reason}, {"names", omission.names}});
    }
    Json outcomes = Json::array();
    for (const api::TensorOutcome& outcome : report.outcomes) {
        outcomes.push_back({{"name", outcome.name},
                            {"targets", outcome.targets},
                            {"left_out", outcome.reason.empty() ? Json() : Json(outcome.reason)}});
    }
    return {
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
        {"replaced",
         report.replaced ? Json{{"files", report.replaced->files}, {"bytes", report.replaced->bytes}} : Json()},
        {"memory_bytes", report.memory_bytes},
        {"peak_memory_bytes", peak_memory()},
        {"files", files},
        {"uncovered", report.uncovered},
        {"left_out", left_out},
        {"source_tensors", outcomes},
        {"notes", texts_of(report.notices)},
        {"warnings", texts_of(report.findings)},
        {"written", report.is_written},
        {"verified", report.is_verified},
        {"seconds", report.seconds},
    };
}

void print_report(const ConvertReport& report, const CommonOptions& common) {
    for (const std::string& finding : report.findings) print_warning(finding);
    if (common.json) {
        for (const Diagnostic& notice : report.notices) print_note(notice.text);
        return;
    }
    if (!common.quiet || !report.is_written) print_summary(report);
    for (const Omission& omission : report.omissions) {
        const bool is_abridged =
            omission.names.size() > max_listed_names ||
            (omission.names.size() > 3 && api::describe(omission, max_listed_names).size() > max_list_length);
        print_note(fmt::format("Not in the target: {}.{}", api::describe(omission, is_abridged ? 3 : max_listed_names),
                               is_abridged ? " --json lists all." : ""));
    }
    for (const Diagnostic& notice : report.notices) print_note(notice.text);
}

std::unique_ptr<Command> make_convert() {
    return std::make_unique<ConvertCommand>();
}

}  // namespace shardwright::cli
