#include "converters/trainers/choice.h"

#include <algorithm>
#include <map>

#include "converters/trainers/trainers.h"
#include "core/base/text.h"

namespace shardwright::runs {
namespace {

using Steps = std::vector<const Step*>;

constexpr std::size_t max_steps_named = 3;

std::string names_of(const Steps& steps) {
    std::vector<std::string> names;
    for (const Step* step : steps) names.push_back(step->name);
    return quote_some(names);
}

class Chooser {
public:
    Chooser(const Run& run, const Examiner& examine, Resumption& result)
        : run_(run), examine_(examine), result_(result) {}

    const Step* choose(bool past_end) {
        const Step* chosen = run_.trainer->name == "nemo" ? choose_as_nemo(past_end) : choose_latest();
        if (chosen != nullptr) explain_others(*chosen);
        return chosen;
    }

private:
    const Step* choose_latest() {
        Steps candidates = latest_first(run_);
        // The run's end may have an export in place of its state, which its trainer does not go on from.
        const auto first_save = std::ranges::find_if(
            candidates, [&](const Step* step) { return !is_export_alone(*step) && why_unfinished(*step).empty(); });
        if (first_save != candidates.end()) {
            const auto exports = std::stable_partition(candidates.begin(), first_save,
                                                       [&](const Step* step) { return !is_export_alone(*step); });
            std::rotate(exports, first_save, candidates.end());
        }
        const Step* chosen = first_sound(candidates);
        if (chosen == nullptr) throw only_broken_steps();
        if (chosen->is_tracked) {
            result_.reason = fmt::format("{} names it", run_.tracker);
        } else if (chosen->role == StepKind::last) {
            result_.reason = "it is the most recently modified last.ckpt that is sound";
        } else {
            result_.reason = "it is the newest step that is finished and sound";
        }
        return chosen;
    }

    [[nodiscard]] bool is_export_alone(const Step& step) const {
        return run_.trainer->name == "torchtitan" && !step.around.holds(step.name + "/.metadata") &&
               step.around.holds(step.name + "/model.safetensors.index.json");
    }

    const Step* choose_as_nemo(bool past_end) {
        const Steps ends = finished_with(StepKind::end, "an end");
        const Steps lasts = finished_with(StepKind::last, "a last");
        const auto is_finished = [](const Step* step) { return why_unfinished(*step).empty(); };
        if (std::ranges::none_of(latest_first(run_), is_finished)) return nullptr;
        if (!ends.empty() && !past_end) {
            throw Error(ErrorKind::usage, refusal("run-complete", "{} is complete: it has the end checkpoint {}.",
                                                  run_.folder.label(), names_of(ends))
                                              .with({"past-end", "", "Go on all the same"}));
        }
        if (ends.size() > 1) {
            throw Error(ErrorKind::usage, refusal("several-ends", "{} has several end checkpoints ({}).",
                                                  run_.folder.label(), names_of(ends))
                                              .with({"from", "PATH", "Resume from this one"}));
        }
        Steps candidates = ends;
        candidates.insert(candidates.end(), lasts.begin(), lasts.end());
        std::ranges::copy_if(latest_first(run_), std::back_inserter(candidates),
                             [](const Step* step) { return step->role == StepKind::ordinary; });
        const Step* chosen = first_sound(candidates);
        if (chosen == nullptr) throw only_broken_steps();
        if (chosen->role == StepKind::end) {
            result_.reason = "it is the end checkpoint, and resuming past the end is allowed";
        } else if (chosen->role == StepKind::last) {
            explain_last(*chosen, lasts);
        } else {
            result_.reason = lasts.empty() ? "there is no last checkpoint, and it is the newest step that is sound"
                                           : "no last checkpoint is sound, and it is the newest step that is";
        }
        return chosen;
    }

    /// Newest first. If all that have the role are unfinished, NeMo stops so that no run starts afresh unnoticed.
    Steps finished_with(StepKind role, std::string_view noun) {
        Steps finished;
        const Step* unfinished = nullptr;
        for (const Step* step : latest_first(run_)) {
            if (step->role != role) continue;
            if (std::string sign = why_unfinished(*step); !sign.empty()) {
                rejected_[step] = {State::unfinished, std::move(sign)};
                if (unfinished == nullptr) unfinished = step;
            } else {
                finished.push_back(step);
            }
        }
        if (unfinished == nullptr || !finished.empty()) return finished;
        Diagnostic cause =
            refusal("step-unfinished",
                    "{} is {} checkpoint that is unfinished ({}), and there is no finished one. Remove it "
                    "by hand if the run is to go on without it.",
                    unfinished->label(), noun, rejected_[unfinished].cause);
        for (const Step* step : latest_first(run_)) {
            if (!why_unfinished(*step).empty()) continue;
            cause.remedies.push_back({"from", step->label(), "Resume from the newest finished step"});
            break;
        }
        throw Error(ErrorKind::damaged, std::move(cause));
    }

    void explain_last(const Step& chosen, const Steps& lasts) {
        const auto next = std::ranges::find(lasts, &chosen) + 1;
        if (next == lasts.end()) {
            result_.reason = "it is the only last checkpoint that is finished and sound";
            return;
        }
        result_.reason =
            fmt::format("it is the newest sound last checkpoint, by {}", deciding_key(run_, **next, chosen));
        result_.warnings.push_back(
            warning("several-lasts", "There are several finished last checkpoints: {}.", names_of(lasts)));
    }

    /// A step in no known format has most likely lost its files, unless no step of the run can be read at all.
    const Step* first_sound(const Steps& candidates) {
        const Step* unrecognised = nullptr;
        for (const Step* step : candidates) {
            Condition condition = examine_(*step);
            if (condition.state == State::finished || condition.state == State::unchecked) {
                return accept(*step, condition);
            }
            if (condition.state == State::unrecognised && unrecognised == nullptr) unrecognised = step;
            rejected_[step] = std::move(condition);
        }
        const bool has_known_format = std::ranges::any_of(rejected_, [](const auto& step) {
            return step.second.state == State::damaged || step.second.state == State::unloadable;
        });
        if (unrecognised == nullptr || has_known_format) return nullptr;
        accept(*unrecognised, rejected_[unrecognised]);
        std::erase_if(rejected_, [](const auto& step) { return step.second.state == State::unrecognised; });
        return unrecognised;
    }

    const Step* accept(const Step& step, const Condition& condition) {
        if (condition.state != State::finished) {
            result_.warnings.push_back(
                warning("step-unchecked", "The step's files could not be checked: {}.", condition.cause));
        }
        return &step;
    }

    [[nodiscard]] std::string objection_to(const Step& step, const Step& chosen) const {
        if (const auto known = rejected_.find(&step); known != rejected_.end()) {
            return fmt::format("{}: {}", name_of(known->second.state), known->second.cause);
        }
        if (&step <= &chosen) return "";
        if (const std::string sign = why_unfinished(step); !sign.empty()) return "unfinished: " + sign;
        if (step.role == StepKind::averaged) return "it holds averaged weights";
        if (is_export_alone(step)) return "it is an export, without the state of the training";
        if (chosen.is_tracked) return fmt::format("{} names {}", run_.tracker, chosen.name);
        if (chosen.role == StepKind::end) return "it is not the end checkpoint";
        return step.role == StepKind::last ? "it was modified earlier" : "it is not a last checkpoint";
    }

    void explain_others(const Step& chosen) {
        for (auto step = run_.steps.rbegin(); step != run_.steps.rend(); ++step) {
            std::string objection = objection_to(*step, chosen);
            const auto known = rejected_.find(&*step);
            const bool is_damaged = known != rejected_.end() && known->second.state == State::damaged;
            if (!objection.empty()) result_.passed_over.push_back({step->label(), std::move(objection), is_damaged});
        }
    }

    [[nodiscard]] Error only_broken_steps() const {
        std::vector<std::string> faults = texts_of(run_.warnings);
        for (auto step = rejected_.rbegin(); step != rejected_.rend() && faults.size() < max_steps_named; ++step) {
            const std::string& cause = step->second.cause;
            faults.push_back(fmt::format("{} is {}: {}{}", step->first->name, name_of(step->second.state), cause,
                                         cause.ends_with('?') ? "" : "."));
        }
        return {ErrorKind::damaged, "{} has no step that is finished and sound. {}", run_.folder.label(),
                join(faults, " ")};
    }

    const Run& run_;
    const Examiner& examine_;
    Resumption& result_;
    /// The keys point into `run_.steps`, so they are in its order.
    std::map<const Step*, Condition> rejected_;
};

}  // namespace

const Step* choose_step(const Run& run, bool past_end, const Examiner& examine, Resumption& result) {
    return Chooser(run, examine, result).choose(past_end);
}

}  // namespace shardwright::runs
