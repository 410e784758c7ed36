// Trainers that name their latest step in a tracker file, which they write once the step is complete.

#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/megatron.h"
#include "converters/trainers/naming.h"
#include "core/base/text.h"

namespace shardwright::runs {
namespace {

constexpr const char* megatron_tracker = "latest_checkpointed_iteration.txt";
constexpr const char* bridge_tracker = "latest_train_state.pt";
constexpr const char* deepspeed_tracker = "latest";
constexpr const char* composer_tracker = "latest-rank0.pt";

/// Marks the step that the tracker names, and those that are ahead of it.
void apply_tracker(Run& run, const std::string& tracker, const std::string& name, std::optional<std::int64_t> number) {
    run.tracker = tracker;
    for (Step& step : run.steps) {
        step.is_tracked = step.name == name;
        if (step.is_tracked || !step.number || !number || *step.number <= *number) continue;
        step.doubt = fmt::format("{} names {}, so this later save did not finish or was rolled back", tracker, name);
    }
    if (std::ranges::none_of(run.steps, &Step::is_tracked)) {
        run.warnings.push_back(
            warning("tracker-unusable", "{} names {}, which is not there.", run.folder.label(tracker), name));
    }
}

void apply_iteration(Run& run, const std::string& tracker, std::int64_t number) {
    const auto step = std::ranges::find(run.steps, number, &Step::number);
    apply_tracker(run, tracker, step != run.steps.end() ? step->name : fmt::format("iter_{:07}", number), number);
}

void ignore_tracker(Run& run, const std::string& tracker) {
    run.tracker = tracker;
    run.warnings.push_back(
        warning("tracker-unusable", "{} names no step, so it is ignored.", run.folder.label(tracker)));
}

void read_megatron_trackers(Run& run, const Folder& folder) {
    if (folder.has_file(bridge_tracker)) {
        if (const auto number = folder.saved_integer(bridge_tracker, "step")) {
            apply_iteration(run, bridge_tracker, *number);
            return;
        }
        ignore_tracker(run, bridge_tracker);
    }
    if (!folder.has_file(megatron_tracker)) return;
    const std::string text = folder.text_of(megatron_tracker);
    if (text == "release") {
        apply_tracker(run, megatron_tracker, text, -1);
    } else if (const auto number = parse_integer(text)) {
        apply_iteration(run, megatron_tracker, *number);
    } else {
        ignore_tracker(run, megatron_tracker);
    }
}

std::optional<std::int64_t> number_in_tag(const std::string& tag) {
    static const RE2 step(R"(step[-_=]?(\d{1,18}))");
    static const RE2 digits(R"((\d{1,18}))");
    std::int64_t number = 0;
    if (RE2::PartialMatch(tag, step, &number) || RE2::FullMatch(tag, digits, &number)) return number;
    return std::nullopt;
}

/// Any name can be a tag, so the others are told by their first rank's file.
bool is_tag(const Folder& run, const std::string& name) {
    static const RE2 usual(R"(global_step\d+)");
    return RE2::FullMatch(name, usual) || run.holds(name + "/mp_rank_00_model_states.pt") ||
           run.holds(name + "/zero_pp_rank_0_mp_rank_00_model_states.pt");
}

std::string stem_of(const std::string& tag) {
    return tag.substr(0, tag.find_last_not_of("0123456789") + 1);
}

}  // namespace

bool find_megatron_steps(Run& run) {
    static const RE2 iteration(R"(iter_(\d{1,18}))");
    const Folder& folder = run.folder;
    for (const std::string& name : folder.folders()) {
        if (std::int64_t number = 0; RE2::FullMatch(name, iteration, &number)) run.add(name, number);
    }
    const bool has_tracker = folder.has_file(megatron_tracker) || folder.has_file(bridge_tracker);
    if (run.steps.empty() && !has_tracker) return false;
    if (folder.has_folder("release")) run.add("release");
    // Megatron-DeepSpeed writes both trackers, and saves as DeepSpeed does.
    if (run.steps.empty() && folder.has_file(deepspeed_tracker)) return false;
    read_megatron_trackers(run, folder);
    return true;
}

/// verl writes Megatron's tracker beside steps that are named as DeepSpeed's, but for an underscore.
bool find_verl_steps(Run& run) {
    static const RE2 pattern(R"(global_step_(\d{1,18}))");
    const Folder& folder = run.folder;
    if (!folder.has_file(megatron_tracker) || folder.has_file(deepspeed_tracker) ||
        !folder.folder_like("iter_*").empty()) {
        return false;
    }
    for (const std::string& name : folder.folders()) {
        if (std::int64_t number = 0; RE2::FullMatch(name, pattern, &number)) run.add(name, number);
    }
    if (run.steps.empty()) return false;
    if (const auto number = parse_integer(folder.text_of(megatron_tracker))) {
        apply_tracker(run, megatron_tracker, fmt::format("global_step_{}", *number), number);
    } else {
        ignore_tracker(run, megatron_tracker);
    }
    return true;
}

bool find_deepspeed_steps(Run& run) {
    static const RE2 epoch(R"(epoch[-_=]?(\d{1,18}))");
    const Folder& folder = run.folder;
    const bool has_tracker = folder.has_file(deepspeed_tracker) && folder.holds(deepspeed_tracker);
    const std::string latest = has_tracker ? folder.text_of(deepspeed_tracker).substr(0, 255) : "";
    for (const std::string& name : folder.folders()) {
        const bool is_like_latest =
            name == latest || (number_in_tag(name) && number_in_tag(latest) && stem_of(name) == stem_of(latest));
        if (!is_like_latest && !is_tag(folder, name)) continue;
        Step& step = run.add(name, number_in_tag(name));
        if (std::int64_t number = 0; RE2::PartialMatch(name, epoch, &number)) step.epoch = number;
    }
    if (run.steps.empty() && !latest.starts_with("global_step")) return false;
    if (!latest.empty()) {
        apply_tracker(run, deepspeed_tracker, latest, number_in_tag(latest));
    } else if (has_tracker) {
        ignore_tracker(run, deepspeed_tracker);
    }
    return true;
}

/// A step is a folder if it is sharded. Otherwise it is rank 0's file, and under DeepSpeed one for each rank.
bool find_composer_steps(Run& run) {
    static const RE2 pattern(R"(ep(\d{1,18})-ba(\d{1,18})(?:/|-rank0\.pt))");
    for (const std::string& entry : run.folder.entries()) {
        std::int64_t epoch = 0;
        std::int64_t batch = 0;
        if (RE2::FullMatch(entry, pattern, &epoch, &batch)) run.add(last_name(entry), batch).epoch = epoch;
    }
    if (run.steps.empty()) return false;
    if (const std::string latest = run.folder.follow(composer_tracker).second; !latest.empty()) {
        const auto step = std::ranges::find(run.steps, latest, &Step::name);
        apply_tracker(run, composer_tracker, latest, step != run.steps.end() ? step->number : std::nullopt);
    }
    return true;
}

/// From 0.19 on there is no common.pt to tell an unfinished save from a plain DCP, which Megatron also writes.
std::string megatron_sign(const Step& step, const Folder& folder) {
    if (std::string sign = plain_sign(step, folder); !sign.empty() || !folder || folder.has_file("metadata.json")) {
        return sign;
    }
    return megatron::detect_dist({folder.store(), ""}) ? "it has no metadata.json, which Megatron writes last" : "";
}

}  // namespace shardwright::runs
