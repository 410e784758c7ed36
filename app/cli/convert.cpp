/// `convert`, and `merge`, which is `convert --adapter` with a row for each weight.

#include "converters/api/convert.h"

#include <csignal>

#include "app/cli/convert_output.h"
#include "app/cli/interruption.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "app/launch/journal_writer.h"
#include "app/launch/mpi_launcher.h"

namespace shardwright::cli {
namespace {

constexpr const char* target_help = "Appears whole or not at all";

int convert(api::ConvertRequest request, const CommonOptions& common, bool lists_weights) {
    request.engine = common.engine;
    Progress& progress = common.journal->progress();
    std::optional<Interruption> interruption;  // It lasts, so that the status still tells of a target that is in place.
    const api::ConvertReport report = [&] {
        const ProgressBar bar(progress, common.quiet);
        progress.begin("Planning");
        const api::PreparedConversion prepared = api::prepare_conversion(request);
        interruption.emplace(progress);
        return api::run_conversion(request, prepared, progress, &launch::mpi_launcher);
    }();
    common.journal->add(report);
    if (report.is_written) std::signal(SIGPIPE, SIG_IGN);
    try {
        print_report(report, common, lists_weights);
        flush_output();
    } catch (const Error& error) {
        if (!report.is_written) throw;
        discard_output();
        print_warning(fmt::format("{} is written and whole, but its report is not: {}", report.target, error.what()));
    }
    return exit_fine;
}

class ConvertCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("SOURCE", request_.source.path, path_help);
        syntax.argument("TARGET", request_.target, target_help);
        syntax.options(api::options_of(request_));
        syntax.examples(R"(  shardwright convert ckpt resharded --layout fsdp=2,tp=4 --verify
  shardwright convert megatron-run hf --to hf --dtype bf16
  shardwright convert hf megatron-run --to megatron-dist --layout tp=2,pp=4
  shardwright convert model.pt sharded --to dcp --layout tp=2 --rules rules.json --dry-run)");
    }

    int run(const CommonOptions& common) override { return convert(request_, common, false); }

private:
    api::ConvertRequest request_;
};

class MergeCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("BASE", request_.source.path, path_help);
        // It takes its turn among the options, since --scale belongs to the adapter before it.
        const auto add = [this](const std::string& path) { api::add_adapter(request_.source.adapters, path); };
        syntax.ordered_argument("ADAPTER", add, "A PEFT, NeMo or Tunix adapter");
        syntax.argument("TARGET", request_.target, target_help);
        syntax.options(api::options_of(request_));
        syntax.examples(R"(  shardwright merge llama my-lora merged
  shardwright merge llama style merged --scale 0.7 --adapter facts --scale 0.3
  shardwright merge gemma/1 lora-run merged --alpha 32 --dtype float32
  shardwright merge llama my-lora merged --dry-run --measure)");
    }

    int run(const CommonOptions& common) override { return convert(request_, common, true); }

private:
    api::ConvertRequest request_;
};

}  // namespace

std::unique_ptr<Command> make_convert() {
    return std::make_unique<ConvertCommand>();
}

std::unique_ptr<Command> make_merge() {
    return std::make_unique<MergeCommand>();
}

}  // namespace shardwright::cli
