#include "converters/trainers/run.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <limits>

#include "converters/trainers/conventions.h"
#include "core/base/text.h"

namespace shardwright::runs {
namespace {

/// Those that go by the most telling names come first.
constexpr std::array conventions{&verl, &megatron,  &transformers, &torchtitan, &orbax,
                                 &nemo, &lightning, &deepspeed,    &numbered};

/// Ranks the steps of one run by progress. Times come late, since copying destroys them.
class Order {
public:
    explicit Order(std::span<const Step> steps) {
        const auto all_have = [&](auto member) {
            return std::ranges::all_of(steps, [&](const Step& step) { return (step.*member).has_value(); });
        };
        has_numbers_ = all_have(&Step::number) || !all_have(&Step::consumed_samples);
    }

    /// Whether `a` is older than `b`, and the key that tells.
    [[nodiscard]] std::pair<bool, std::string_view> compare(const Step& a, const Step& b) const {
        if (has_numbers_ && number_of(a) != number_of(b)) return {number_of(a) < number_of(b), "step"};
        if (a.consumed_samples != b.consumed_samples) {
            return {a.consumed_samples < b.consumed_samples, "consumed samples"};
        }
        if (a.epoch != b.epoch && !a.number && !b.number) return {a.epoch < b.epoch, "epoch"};
        if (a.role != b.role) return {a.role < b.role, "name"};
        if (a.time != b.time) return {a.time < b.time, "modification time"};
        return {natural_less(a.name(), b.name()), "name"};
    }

private:
    /// Without a number, Megatron's release is the start of a run, and a last.ckpt that cannot be read is its end.
    static std::int64_t number_of(const Step& step) {
        return step.number.value_or(step.role >= StepKind::last ? std::numeric_limits<std::int64_t>::max() : -1);
    }

    bool has_numbers_;
};

/// Whether a lone name such as `last` or `checkpoint-50` has made `run` miss the later steps of a training loop of
/// one's own.
bool hides_a_newer_step(const Run& run) {
    Run own{run.folder, &numbered};
    if (run.convention == &numbered || !run.tracker.empty() || !numbered.find_steps(own)) return false;
    const auto newest = [](const Run& of) {
        std::int64_t number = -1;
        for (const Step& step : of.steps) number = std::max(number, step.number.value_or(-1));
        return number;
    };
    return newest(own) > newest(run);
}

std::optional<Run> run_in_checkpoints_of(const fs::path& folder) {
    for (const char* name : {"checkpoints", "checkpoint"}) {
        if (!is_folder(folder / name)) continue;
        if (std::optional<Run> run = run_in(folder / name)) return run;
    }
    return std::nullopt;
}

std::optional<Run> run_in_versions_of(const fs::path& folder) {
    static const RE2 version(R"((version_|v)?\d+|\d{4}-\d\d-\d\d[-_\d]*)");
    std::vector<Run> launches;
    std::vector<std::string> names;
    const Folder inside(folder);
    for (const std::string& name : inside.folders()) {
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
        throw Error(ErrorKind::usage, "{} holds several runs ({}). Name one of them.", folder.string(),
                    quote_some(names));
    }
    for (Run& launch : launches) std::ranges::move(launch.steps, std::back_inserter(newest.earlier_steps));
    newest.warnings.push_back(note("several-versions",
                                   "{} has {} versions with steps, and the newest, {}, stands for it.", folder.string(),
                                   names.size(), names.back()));
    return newest;
}

std::int64_t size_below(const fs::path& path) {
    std::error_code failure;
    if (!is_folder(path)) {
        const std::uintmax_t size = fs::file_size(path, failure);
        return failure ? 0 : static_cast<std::int64_t>(size);
    }
    std::int64_t total = 0;
    fs::recursive_directory_iterator entry(path, fs::directory_options::skip_permission_denied, failure);
    for (; !failure && entry != fs::recursive_directory_iterator(); entry.increment(failure)) {
        std::error_code no_file;
        const std::uintmax_t size = entry->file_size(no_file);
        if (!no_file) total += static_cast<std::int64_t>(size);
    }
    return total;
}

}  // namespace

std::optional<Run> run_in(const fs::path& folder) {
    for (const Convention* convention : conventions) {
        Run run{folder, convention};
        if (!convention->find_steps(run) || hides_a_newer_step(run)) continue;
        const Order order(run.steps);
        std::ranges::stable_sort(run.steps, [&](const Step& a, const Step& b) { return order.compare(a, b).first; });
        return run;
    }
    return std::nullopt;
}

std::optional<Run> find_run(const fs::path& folder) {
    if (const fs::path own = named(folder); is_rank_folder(own.filename().string())) {
        std::optional<Run> run = run_in(own.has_parent_path() ? own.parent_path() : ".");
        if (run && run->convention == &nemo) return run;
    }
    if (std::optional<Run> run = run_in(folder)) return run;
    if (std::optional<Run> run = run_in_checkpoints_of(folder)) return run;
    return run_in_versions_of(is_folder(folder / "lightning_logs") ? folder / "lightning_logs" : folder);
}

std::string why_unfinished(const Step& step) {
    const std::string sign = step.convention->unfinished_sign(step);
    return sign.empty() ? step.doubt : sign;
}

std::vector<const Step*> latest_first(const Run& run) {
    std::vector<const Step*> steps;
    for (auto step = run.steps.rbegin(); step != run.steps.rend(); ++step) {
        if (step->role != StepKind::averaged) steps.push_back(&*step);
    }
    std::ranges::stable_partition(steps, &Step::is_tracked);
    if (run.convention == &lightning) {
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
                const std::string text = step->number ? std::to_string(step->number.value_or(0)) : step->name();
                if (numbers.empty() || numbers.back() != text) numbers.push_back(text);
            } else if (why_unfinished(*step).empty()) {
                return *step;
            } else if (unfinished == nullptr) {
                unfinished = &*step;
            }
        }
    }
    if (unfinished != nullptr) return *unfinished;
    throw Error(ErrorKind::not_found, "{} has no step {}. It has {}.", run.folder.string(), number,
                numbers.empty() ? "none" : quote_some(numbers, 8));
}

std::string_view deciding_key(const Run& run, const Step& older, const Step& newer) {
    return Order(run.steps).compare(older, newer).second;
}

std::int64_t size_of(const Step& step) {
    std::int64_t total = size_below(step.path);
    for (const fs::path& file : step.rank_files) total += size_below(file);
    return total;
}

}  // namespace shardwright::runs
