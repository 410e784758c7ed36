#include <algorithm>

#include "app/cli/command.h"
#include "app/cli/figures.h"
#include "app/cli/progress_bar.h"
#include "app/cli/stats_output.h"
#include "core/base/error.h"

namespace shardwright::cli {
namespace {

class StatsCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("PATH", request_.input.path, path_help);
        syntax.options(
            {api::flag("over-steps", over_steps_, "In a run folder: where it departs, and each tensor at every step"),
             api::flag("reread", reread_, "With --over-steps, read again the steps whose figures are in the cache"),
             api::flag("all", all_, "Show every outlier, odd shard, step and warning")});
        syntax.options(api::options_of(request_));
        syntax.examples(R"(  shardwright stats ckpt
  shardwright stats ckpt --include '*.q_proj.*' --by shard
  shardwright stats run --over-steps --weights-only

Exit status: 1 for NaN, infinite, zero-filled, subnormal or empty weights, an odd shard or a wrong checksum;
2 if something cannot be read, or there is nothing to measure. Outliers and departures alone leave it 0.)");
    }

    int run(const CommonOptions& common) override {
        if (over_steps_ && request_.options.by_shard) {
            throw Error(ErrorKind::usage,
                        "--over-steps follows whole tensors. For one step's shards, use --step N --by shard.");
        }
        return over_steps_ ? run_over_steps(common) : run_on_one(common);
    }

private:
    [[nodiscard]] int run_on_one(const CommonOptions& common) const {
        const api::StatsResult result = [&] {
            Progress progress;
            const ProgressBar bar(progress, common.quiet);
            return api::run_stats({request_.input, request_.options, common.engine}, progress);
        }();
        common.json ? print_json(result, request_.options.by_shard)
                    : print_text(result, request_.options.by_shard, all_);
        print_messages(result.warnings, result.notices, all_);
        if (!result.is_complete) return exit_trouble;
        return result.is_sound() ? exit_fine : exit_finding;
    }

    [[nodiscard]] int run_over_steps(const CommonOptions& common) const {
        const api::History history = [&] {
            Progress progress;
            const ProgressBar bar(progress, common.quiet);
            return api::run_history({request_.input, {}, common.engine, reread_}, progress);
        }();
        common.json ? print_json(history) : print_text(history, all_);
        print_messages(history.warnings, history.notices, all_);
        if (!history.is_complete) return exit_trouble;
        const bool has_flaw = history.first_non_finite || std::ranges::any_of(history.steps, [](const auto& step) {
                                  return step.figures && !step.figures->flaws.empty();
                              });
        return history.warnings.empty() && !has_flaw ? exit_fine : exit_finding;
    }

    api::StatsRequest request_;
    bool over_steps_ = false;
    bool reread_ = false;
    bool all_ = false;
};

}  // namespace

std::unique_ptr<Command> make_stats() {
    return std::make_unique<StatsCommand>();
}

}  // namespace shardwright::cli
