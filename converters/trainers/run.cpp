#include "converters/trainers/run.h"

#include <re2/re2.h>

#include <algorithm>
#include <limits>

#include "converters/trainers/naming.h"
#include "converters/trainers/trainers.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::runs {
namespace {

/// Ranks the steps of one run by progress. Times come late, since copying destroys them.
class Order {
public:
    explicit Order(const Run& run) {
        const auto all_have = [&](auto member) {
            return std::ranges::all_of(run.steps, [&](const Step& step) { return (step.*member).has_value(); });
        };
        has_numbers_ = all_have(&Step::number) || !all_have(&Step::consumed_samples);
        are_epochs_first_ = run.trainer == &trainers().back() && all_have(&Step::epoch);
    }

    /// Whether `a` is older than `b`, and the key that tells.
    [[nodiscard]] std::pair<bool, std::string_view> compare(const Step& a, const Step& b) const {
        if (are_epochs_first_ && a.epoch != b.epoch) return {a.epoch < b.epoch, "epoch"};
        if (has_numbers_ && number_of(a) != number_of(b)) return {number_of(a) < number_of(b), "step"};
        if (a.consumed_samples != b.consumed_samples) {
            return {a.consumed_samples < b.consumed_samples, "consumed samples"};
        }
        if (a.epoch != b.epoch && !a.number && !b.number) return {a.epoch < b.epoch, "epoch"};
        if (a.role != b.role) return {a.role < b.role, "name"};
        if (a.time != b.time) return {a.time < b.time, "modification time"};
        return {natural_less(a.name, b.name), "name"};
    }

private:
    /// Without a number, Megatron's release is the start of a run, and a last.ckpt that cannot be read is its end.
    static std::int64_t number_of(const Step& step) {
        return step.number.value_or(step.role >= StepKind::last ? std::numeric_limits<std::int64_t>::max() : -1);
    }

    bool has_numbers_;
    /// A loop of one's own may count its steps anew in each epoch.
    bool are_epochs_first_;
};

/// Whether a lone name such as `last` or `checkpoint-50` has made `run` miss the later steps of a training loop of
/// one's own.
bool hides_a_newer_step(const Run& run) {
    Run own{run.folder, &trainers().back()};
    if (run.trainer == own.trainer || !run.tracker.empty() || !find_usual_steps(own)) return false;
    const auto newest = [](const Run& of) {
        std::int64_t number = -1;
        for (const Step& step : of.steps) number = std::max(number, step.number.value_or(-1));
        return number;
    };
    return newest(own) > newest(run);
}

std::optional<Run> run_in_checkpoints_of(const Folder& folder) {
    for (const char* name : {"checkpoints", "checkpoint"}) {
        if (!folder.has_folder(name)) continue;
        if (std::optional<Run> run = run_in(folder / name)) return run;
    }
    return std::nullopt;
}

std::optional<Run> run_in_versions_of(const Folder& folder) {
    static const RE2 version(R"((version_|v)?\d+|\d{4}-\d\d-\d\d[-_\d]*)");
    std::vector<Run> launches;
    std::vector<std::string> names;
    for (const std::string& name : folder.folders()) {
        if (!folder.holds(name + "/checkpoints") && !folder.holds(name + "/checkpoint")) continue;
        std::optional<Run> run = run_in_checkpoints_of(folder / name);
        if (!run) continue;
        launches.push_back(std::move(*run));
        names.push_back(name);
    }
    if (launches.empty()) return std::nullopt;
    Run newest = std::move(launches.back());
    launches.pop_back();
    if (launches.empty()) return newest;
    if (!std::ranges::all_of(names, [](const std::string& name) { return RE2::FullMatch(name, version); })) {
        throw Error(ErrorKind::usage, "{} holds several runs ({}). Name one of them.", folder.label(),
                    quote_some(names));
    }
    for (Run& launch : launches) std::ranges::move(launch.steps, std::back_inserter(newest.earlier_steps));
    newest.warnings.push_back(note("several-versions",
                                   "{} has {} versions with steps, and the newest, {}, stands for it.", folder.label(),
                                   names.size(), names.back()));
    return newest;
}

}  // namespace

Step& Run::add(const std::string& name, std::optional<std::int64_t> number) {
    const Store::Stat found = folder.store()->stat(name).value_or(Store::Stat());
    return steps.emplace_back(
        Step{.around = folder, .name = name, .trainer = trainer, .number = number, .time = found.time});
}

std::optional<Run> run_in(const Folder& folder) {
    for (const Trainer& trainer : trainers()) {
        Run run{folder, &trainer};
        if (trainer.find_steps == nullptr || !trainer.find_steps(run) || hides_a_newer_step(run)) continue;
        const Order order(run);
        std::ranges::stable_sort(run.steps, [&](const Step& a, const Step& b) { return order.compare(a, b).first; });
        return run;
    }
    return std::nullopt;
}

std::optional<Run> find_run(const Folder& folder) {
    if (is_rank_folder(folder.name())) {
        std::optional<Run> run = run_in(folder.parent().first);
        if (run && run->trainer->name == "nemo") return run;
    }
    if (std::optional<Run> run = run_in(folder)) return run;
    if (std::optional<Run> run = run_in_checkpoints_of(folder)) return run;
    return run_in_versions_of(folder.has_folder("lightning_logs") ? folder / "lightning_logs" : folder);
}

std::vector<const Step*> latest_first(const Run& run) {
    std::vector<const Step*> steps;
    for (auto step = run.steps.rbegin(); step != run.steps.rend(); ++step) {
        if (step->role != StepKind::averaged) steps.push_back(&*step);
    }
    std::ranges::stable_partition(steps, &Step::is_tracked);
    if (run.trainer->name == "lightning") {
        const auto others =
            std::ranges::stable_partition(steps, [](const Step* s) { return s->role == StepKind::last; });
        std::ranges::stable_sort(steps.begin(), others.begin(), std::greater(), &Step::time);
    }
    return steps;
}

const Step& step_numbered(const Run& run, std::int64_t number) {
    const Step* unfinished = nullptr;
    std::vector<std::string> numbers;
    for (const auto* steps : {&run.steps, &run.earlier_steps}) {
        for (auto step = steps->rbegin(); step != steps->rend(); ++step) {
            if (step->role == StepKind::averaged) continue;
            if (step->number != number) {
                const std::string text = step->number ? std::to_string(step->number.value_or(0)) : step->name;
                if (numbers.empty() || numbers.back() != text) numbers.push_back(text);
            } else if (why_unfinished(*step).empty()) {
                return *step;
            } else if (unfinished == nullptr) {
                unfinished = &*step;
            }
        }
    }
    if (unfinished != nullptr) return *unfinished;
    throw Error(ErrorKind::not_found, "{} has no step {}. It has {}.", run.folder.label(), number,
                numbers.empty() ? "none" : quote_some(numbers, 8));
}

std::string_view deciding_key(const Run& run, const Step& older, const Step& newer) {
    return Order(run).compare(older, newer).second;
}

}  // namespace shardwright::runs
