#include <algorithm>

#include "app/cli/command.h"
#include "app/cli/diff_output.h"
#include "app/cli/figures.h"
#include "app/cli/progress_bar.h"
#include "converters/api/diff_export.h"

namespace shardwright::cli {
namespace {

int status_of(const api::DiffReport& report, const api::DiffSides& sides) {
    if (!sides.left.damage.empty() || !sides.right.damage.empty()) return exit_trouble;
    const Diff& diff = report.diff;
    const auto is_partial = [](const Comparison& result) { return !result.unreadable.empty(); };
    if (!diff.undecided.empty() || std::ranges::any_of(diff.mismatches, is_partial)) return exit_trouble;
    return diff.has_differences() || !report.warnings.empty() || sides.has_harm ? exit_finding : exit_fine;
}

std::string verdict_of(const Diff& diff, int status, bool has_tolerance) {
    if (diff.has_differences()) return "They differ";
    if (status == exit_trouble) return "Not all could be compared";
    if (status == exit_finding) return "Equal as they were read, but a side is not sound";
    if (std::ranges::none_of(diff.equal, &Comparison::is_of_tensors)) {
        return "The same values, and no tensor to compare";
    }
    return has_tolerance ? "The same within the tolerance" : "The same, bit for bit";
}

class DiffCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("LEFT", request_.left.path, path_help);
        syntax.argument("RIGHT", request_.right.path, "Another, in any format and layout");
        syntax.options(api::options_of(request_));
        syntax.options({api::flag("shards", style_.shards, "List every shard that holds differences"),
                        api::flag("all", style_.all, "Neither fold repeated layers nor shorten lists"),
                        api::option("export", "FILE", export_, "Also write every row to a .csv or .html file")});
        syntax.examples(R"(  shardwright diff before-resume after-resume
  shardwright diff megatron-ckpt hf-export --weights-only
  shardwright diff fp32-ckpt bf16-ckpt --rtol 0.004
  shardwright diff run run --left-step 1000 --right-step 2000
  shardwright diff run.pt model.safetensors --left-strip-prefix ema.

An input option applies to both sides, or to one as --left-... and --right-...)");
    }

    int run(const CommonOptions& common) override {
        request_.engine = common.engine;
        if (!export_.empty()) api::require_export_suffix(export_);
        api::DiffSides sides;
        const api::DiffReport report = [&] {
            Progress progress;
            const ProgressBar bar(progress, common.quiet);
            progress.begin("Opening");
            sides = api::prepare_diff(request_);
            return api::run_diff(request_, sides, progress);
        }();

        const int status = status_of(report, sides);
        if (!common.json && !common.quiet) {
            const std::string verdict = verdict_of(report.diff, status, request_.options.tolerance.has_value());
            print(
                styled(status == exit_fine ? Style::good : Style::bold, verdict + ": " + api::outcome_of(report.diff)) +
                "\n");
            for (const std::string& step : sides.matching) print(styled(Style::dim, "  " + step) + "\n");
        }
        common.json ? print_json(report, sides) : print_text(report.diff, sides, style_);
        print_messages(report.warnings, report.notices, style_.all);
        if (!export_.empty()) {
            const Triage triage = Triage::of(report.diff, sides.left, sides.right);
            api::export_diff(triage, api::heading_of(triage, request_, sides, &report), export_);
        }
        return status;
    }

private:
    api::DiffRequest request_;
    DiffStyle style_;
    std::filesystem::path export_;
};

}  // namespace

std::unique_ptr<Command> make_diff() {
    return std::make_unique<DiffCommand>();
}

}  // namespace shardwright::cli
