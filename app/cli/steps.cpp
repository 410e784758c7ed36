#include "converters/api/steps.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <ctime>

#include "app/cli/command.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "core/base/json.h"
#include "core/base/sentence.h"

namespace shardwright::cli {
namespace {

using api::ListedStep;
using api::StepsResult;
using runs::State;

std::string time_text(const runs::Step& step, const char* format, decltype(&::gmtime_r) to_calendar) {
    const std::time_t time = std::chrono::system_clock::to_time_t(step.time);
    std::tm calendar{};
    std::array<char, 64> text{};
    if (to_calendar(&time, &calendar) == nullptr) return "";
    return {text.data(), std::strftime(text.data(), text.size(), format, &calendar)};
}

void print_steps_as_json(const StepsResult& result) {
    Json steps = Json::array();
    for (const auto& [step, path, condition, bytes, is_latest] : result.steps) {
        steps.push_back({
            {"path", path.string()},
            {"step", step.number ? Json(*step.number) : Json()},
            {"finished", condition.state != State::unfinished && condition.state != State::unreadable},
            {"state", name_of(condition.state)},
            {"cause", condition.cause.empty() ? Json() : Json(condition.cause)},
            {"latest", is_latest},
            {"bytes", bytes},
            {"time", time_text(step, "%FT%TZ", ::gmtime_r)},
        });
    }
    const Json json{{"convention", result.convention.empty() ? Json() : Json(result.convention)},
                    {"trainer", result.trainer.empty() ? Json() : Json(result.trainer)},
                    {"steps", steps},
                    {"warnings", texts_of(result.warnings)}};
    print(dump_json(json, 1) + "\n");
}

void print_steps(const api::StepsRequest& request, const StepsResult& result) {
    Table table({{"STEP", true}, {"SIZE", true}, {"MODIFIED"}, {"STATE"}, {"PATH"}});
    std::int64_t total = 0;
    for (const auto& [step, path, condition, bytes, is_latest] : result.steps) {
        const std::filesystem::path inside = path.lexically_relative(request.run);
        table.add({step.number ? std::to_string(*step.number) : "-", format_bytes(bytes),
                   time_text(step, "%F %R", ::localtime_r),
                   fmt::format("{}{}", name_of(condition.state), is_latest ? ", latest" : ""),
                   (inside.empty() || *inside.begin() == ".." ? path : inside).string()},
                  is_latest ? Style::bold : Style::plain);
        total += bytes;
    }
    table.print();
    const std::string totals =
        fmt::format("{} · {} · {}", result.trainer, counted(result.steps.size(), "step"), format_bytes(total));
    print(fmt::format("\n{}\n", styled(Style::bold, totals)));
}

class StepsCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("RUN", request_.run, run_help);
        syntax.options({api::flag("check", request_.check, "Open each step's index, to find missing and short files")});
        syntax.examples(R"(  shardwright steps run
  shardwright steps run --check --json)");
    }

    int run(const CommonOptions& common) override {
        const StepsResult result = [&] {
            Progress progress;
            const ProgressBar bar(progress, common.quiet);
            return api::run_steps(request_, progress);
        }();
        if (common.json) {
            print_steps_as_json(result);
        } else if (!result.steps.empty()) {
            print_steps(request_, result);
        }
        if (result.steps.empty()) print_note(fmt::format("{} holds no steps.", request_.run.string()));
        print_diagnostics(result.warnings);

        bool has_finding = false;
        for (const ListedStep& listed : result.steps) {
            const auto& [state, cause, coverage, weights] = listed.condition;
            if (state == State::finished) continue;
            const bool is_finding = state == State::damaged || state == State::unreadable;
            (is_finding ? print_warning : print_note)(
                as_sentence(fmt::format("{} is {}: {}", listed.step.name, name_of(state), cause)));
            has_finding = has_finding || is_finding;
        }
        return has_finding ? exit_finding : exit_fine;
    }

private:
    api::StepsRequest request_;
};

}  // namespace

std::unique_ptr<Command> make_steps() {
    return std::make_unique<StepsCommand>();
}

}  // namespace shardwright::cli
