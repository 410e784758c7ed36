#include "core/training/detail/step_folder.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/storage/local/staged_target.h"
#include "core/training/detail/destination.h"
#include "core/training/detail/stored_values.h"

namespace shardwright::training::detail {
namespace {

namespace fs = std::filesystem;

/// The first run of digits.
std::optional<std::int64_t> number_in(std::string_view name) {
    constexpr std::string_view digits = "0123456789";
    name.remove_prefix(std::min(name.find_first_of(digits), name.size()));
    return parse_integer(name.substr(0, name.find_first_not_of(digits)));
}

bool has_marker(const fs::path& step, std::string_view suffix) {
    return is_present(step.string().append(suffix));
}

}  // namespace

fs::path StepFolder::path_for(std::int64_t step) const {
    return root_ / backend_.step_name(format_, step);
}

std::vector<std::int64_t> StepFolder::numbers() const {
    const std::vector<SavedStep> steps = backend_.finished_steps(root_);
    std::vector<std::int64_t> found(steps.size());
    std::ranges::transform(steps, found.begin(), &SavedStep::number);
    return found;
}

std::optional<SavedStep> StepFolder::choose(std::optional<std::int64_t> wanted) const {
    const std::vector<SavedStep> steps = backend_.finished_steps(root_);
    if (!wanted) return steps.empty() ? std::nullopt : std::optional(steps.back());
    if (const auto step = std::ranges::find(steps, *wanted, &SavedStep::number); step != steps.end()) return *step;
    throw Error(ErrorKind::not_found, "{} has no finished step {}. It has [{}].", root_.string(), *wanted,
                fmt::join(numbers(), ", "));
}

bool StepFolder::is_leftover(std::int64_t step) const {
    const fs::path path = path_for(step);
    return has_marker(path, unfinished_suffix) && is_present(path) && backend_.is_checkpoint(path);
}

std::optional<double> StepFolder::metric_of(std::int64_t step) {
    if (!keep_.best) return std::nullopt;
    if (const auto known = metrics_.find(step); known != metrics_.end()) return known->second;
    try {
        const std::string name = fmt::format("{}.{}", metrics_item, keep_.best->metric);
        Checkpoint checkpoint = backend_.open(path_for(step));
        backend_.undecorate(checkpoint, {name});
        const Value value = StoredValues(checkpoint.items).find(name);
        if (value.is(ValueKind::integer)) return metrics_[step] = static_cast<double>(value.as_integer());
        return metrics_[step] = value.is(ValueKind::real) ? std::optional(value.as_real()) : std::nullopt;
    } catch (const Error&) {
        return std::nullopt;  // So it is kept, and tried again after the next save.
    }
}

void StepFolder::tidy_before(std::int64_t committed) {
    std::vector<std::int64_t> own;
    for (const auto& [number, path] : backend_.finished_steps(root_)) {
        if (number <= committed && path == path_for(number)) own.push_back(number);
    }
    std::vector<std::string> reasons;
    for (const std::int64_t step : keep_.surplus(own, [&](std::int64_t number) { return metric_of(number); })) {
        if (holds_only_a_step(step, reasons)) StagedTarget(path_for(step), true, {.is_folder = true}).remove_target();
    }
    remove_leftovers_before(committed, reasons);
    if (!reasons.empty()) throw Error(ErrorKind::usage, "an earlier step is not deleted. {}", join(reasons, " "));
}

bool StepFolder::holds_only_a_step(std::int64_t step, std::vector<std::string>& reasons) {
    try {
        backend_.require_replaceable(path_for(step));
        return true;
    } catch (const Error& error) {
        if (error.causes().empty()) throw;
        if (spared_.insert(step).second) reasons.emplace_back(error.what());
        return false;
    }
}

void StepFolder::remove_leftovers_before(std::int64_t committed, std::vector<std::string>& reasons) {
    std::set<std::int64_t> mentioned;
    for (const fs::directory_entry& entry : fs::directory_iterator(root_)) {
        const std::optional<std::int64_t> step = number_in(entry.path().filename().string());
        if (step && *step < committed) mentioned.insert(*step);
    }
    for (const std::int64_t step : mentioned) {
        const fs::path path = path_for(step);
        const bool is_doomed = is_leftover(step);
        if (is_doomed && !holds_only_a_step(step, reasons)) continue;
        const bool was_being_replaced = has_marker(path, replacing_suffix) && !has_marker(path, unfinished_suffix);
        if (is_present(path) && !is_doomed && !was_being_replaced && !has_leftovers(path)) continue;
        // Taking the target clears its hidden folder, and fails if another process is at work there.
        StagedTarget taken(path, true, {.is_folder = true});
        if (is_doomed) taken.remove_target();
        remove_markers(path);
    }
}

}  // namespace shardwright::training::detail
