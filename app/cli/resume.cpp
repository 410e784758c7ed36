#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "core/base/error.h"
#include "core/base/json.h"

namespace shardwright::cli {
namespace {

using runs::Resumption;
using runs::Start;

Json path_json(const std::filesystem::path& path) {
    return path.empty() ? Json() : Json(path.string());
}

void print_json(const Resumption& result, const Json& start) {
    Json passed_over = Json::array();
    for (const auto& [path, reason] : result.passed_over) {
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
        {"warnings", result.warnings},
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
    if (!result.adapter.empty() && !result.base.empty()) {
        print_note(fmt::format("The adapter is {}, on the base {}.", result.adapter.string(), result.base.string()));
    }
}

}  // namespace

int run(const ResumeCommand& command, const OutputOptions& output) {
    Resumption result;
    try {
        Progress progress;
        const ProgressBar bar(progress, output.quiet);
        result = operations::run_resume(command.request, progress);
    } catch (const Error& error) {
        if (error.kind() != ErrorKind::not_found) throw;
        if (output.json) print_json({.reason = error.what()}, Json());
        print_error(error.what());
        return exit_finding;
    }

    if (output.json) {
        print_json(result, name_of(result.start));
    } else if (!result.path.empty()) {
        print(result.path.string() + "\n");  // Not made printable: a script must get the very path.
    }
    if (!output.quiet) print_explanation(result);
    for (const auto& [path, reason] : result.passed_over) {
        print_warning(as_sentence(fmt::format("Passed over {}: {}", path.filename().string(), reason)));
    }
    for (const std::string& warning : result.warnings) print_warning(warning);
    return exit_fine;
}

}  // namespace shardwright::cli
