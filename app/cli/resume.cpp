#include "converters/api/resume.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "app/cli/command.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/sentence.h"

namespace shardwright::cli {
namespace {

using runs::Resumption;
using runs::Start;

Json coverage_json(const std::optional<runs::Coverage>& coverage) {
    if (!coverage) return {};
    return {{"complete", coverage->is_complete},
            {"bytes_read", coverage->read},
            {"bytes", coverage->total},
            {"weight_bytes_read", coverage->weights_read},
            {"weight_bytes", coverage->weights}};
}

Json path_json(const std::filesystem::path& path) {
    return path.empty() ? Json() : Json(path.string());
}

void print_resumption_as_json(const Resumption& result, const Json& start) {
    Json passed_over = Json::array();
    for (const auto& [path, reason, is_damaged] : result.passed_over) {
        passed_over.push_back({{"path", path.string()}, {"reason", reason}});
    }
    const Json json{
        {"start", start},
        {"path", path_json(result.path)},
        {"step", result.step ? Json(*result.step) : Json()},
        {"weights", path_json(result.weights)},
        {"adapter", path_json(result.adapter)},
        {"base", path_json(result.base)},
        {"context", path_json(result.context)},
        {"tokenizer", path_json(result.tokenizer)},
        {"reason", result.reason},
        {"passed_over", passed_over},
        {"warnings", texts_of(result.warnings)},
        {"read", coverage_json(result.coverage)},
    };
    print(dump_json(json, 1) + "\n");
}

const char* name_of(Start start) {
    return start == Start::resume ? "resume" : start == Start::restore ? "restore" : "scratch";
}

void print_explanation(const Resumption& result) {
    if (result.start == Start::scratch) {
        print_note(fmt::format("Start from scratch: {}.", result.reason));
        return;
    }
    print_note(fmt::format("{} {}: {}.", result.start == Start::resume ? "Resume from" : "Start with the weights of",
                           result.path.filename().string(), result.reason));
    print_note(result.coverage ? result.coverage->describe() : "None of its numbers was checked.");
    if (!result.adapter.empty() && !result.base.empty()) {
        print_note(fmt::format("The adapter is {}, on the base {}.", result.adapter.string(), result.base.string()));
    }
}

class ResumeCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("RUN", request_.choice.run, run_help, false);
        syntax.options(api::options_of(request_));
        syntax.examples(R"(  shardwright resume run
  shardwright resume run --deep --json
  shardwright resume run --restore nemo://meta-llama/Llama-3.2-1B

Exit status: 0 fine, 1 nothing to resume from, 2 the run is complete, or its steps are broken or of no known order.)");
    }

    int run(const CommonOptions& common) override {
        // An unset variable in a job script must not look like a run that is yet to start.
        if (request_.choice.run.empty() && request_.choice.from.empty()) {
            throw Error(ErrorKind::usage, "RUN is required. See `shardwright resume --help`.");
        }
        request_.choice.time_limit = api::usual_reading_time;
        request_.engine = common.engine;
        Resumption result;
        try {
            Progress progress;
            const ProgressBar bar(progress, common.quiet);
            result = api::run_resume(request_, progress);
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::not_found) throw;
            if (common.json) print_resumption_as_json({.reason = error.what()}, Json());
            print_error(error.what());
            return exit_finding;
        }

        if (common.json) {
            print_resumption_as_json(result, name_of(result.start));
        } else if (!result.path.empty()) {
            print_path(result.path.string());
        }
        if (!common.quiet) print_explanation(result);
        for (const auto& [path, reason, is_damaged] : result.passed_over) {
            print_warning(as_sentence(fmt::format("Passed over {}: {}", path.filename().string(), reason)));
        }
        print_diagnostics(result.warnings);
        return exit_fine;
    }

private:
    api::ResumeRequest request_;
};

}  // namespace

std::unique_ptr<Command> make_resume() {
    return std::make_unique<ResumeCommand>();
}

}  // namespace shardwright::cli
