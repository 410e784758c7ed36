#include "converters/trainers/condition.h"

#include <algorithm>

#include "converters/formats/megatron/integrity_check.h"
#include "converters/trainers/naming.h"
#include "converters/trainers/needs.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::runs {
namespace {

void require_undamaged(const Checkpoint& checkpoint) {
    if (!checkpoint.damage.empty()) throw Error(ErrorKind::damaged, "{}", checkpoint.damage.front().message);
    for (const Code code : {Code("never-written"), Code("two-saves")}) {
        const Diagnostic* found = find_code(checkpoint.notices, code);
        if (found != nullptr && found->severity == Severity::harm) throw Error(ErrorKind::damaged, "{}", found->text);
    }
    const Check integrity = checks::check_integrity(checkpoint, nullptr);
    if (integrity.status == CheckStatus::fail) {
        throw Error(ErrorKind::damaged, "{}", integrity.findings.front().message);
    }
}

void add_readable(const Part& part, std::vector<Checkpoint>& to) {
    const bool is_state = part.kind == StepPart::Kind::state || part.kind == StepPart::Kind::optimizer;
    for (const Checkpoint& checkpoint : part.checkpoints) {
        if (!checkpoint.damage.empty()) continue;  // One rank's part of a tensor cannot be read on its own.
        // A table of counts or of metrics is not held to what weights must be.
        for (Tensor& tensor : to.emplace_back(checkpoint).tensors) {
            if (!is_state || role_of(tensor) != Role::model) continue;
            tensor.role = part.kind == StepPart::Kind::optimizer ? Role::optimizer : Role::bookkeeping;
        }
    }
}

/// What `look` gives, or the state that its Error shows.
Condition condition_by(const std::function<Condition()>& look) {
    try {
        return look();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        std::string cause = error.what();
        if (cause.ends_with('.')) cause.pop_back();
        const bool is_lost = error.kind() == ErrorKind::damaged || error.kind() == ErrorKind::not_found;
        return {is_lost ? State::damaged : State::unchecked, std::move(cause)};
    }
}

/// Adds what there is to read of `step` to `parts`.
Condition open_parts(const Step& step, std::span<const Format> formats, Use use, std::vector<Checkpoint>& parts) {
    return condition_by([&]() -> Condition {
        std::optional<OpenedStep> opened = open_step(step, formats);
        if (!opened) {
            if (!step.folder()) reject_empty_or_lfs_pointer(*step.around.store()->open(step.name));
            return {State::unrecognised, fmt::format("{} holds no checkpoint in a known format", step.label())};
        }
        Condition condition{.weights = opened->weights};
        if (use == Use::weights) ignore_other_parts(opened->checkpoint);
        require_undamaged(opened->checkpoint);
        parts.push_back(opened->checkpoint);
        if (use == Use::weights) return condition;
        std::ranges::move(open_beside(*opened, formats).parts, std::back_inserter(opened->others));
        for (const Part& part : opened->others) {
            if (const std::vector<Damage> damage = part.damage(); !damage.empty()) {
                throw Error(ErrorKind::damaged, "{}", damage.front().message);
            }
            add_readable(part, parts);
        }
        std::string obstacle = why_unloadable(opened->folder, trainer_of(step, opened->folder), opened->checkpoint);
        return obstacle.empty() ? condition : Condition{State::unloadable, std::move(obstacle)};
    });
}

Condition read_parts(std::span<const Checkpoint> parts, const Reading& reading) {
    return condition_by([&]() -> Condition {
        const Coverage coverage = read_step(parts, reading);
        for (const Checkpoint& part : parts) {
            if (const Diagnostic* found = find_code(part.notices, "manifest-unknown")) {
                throw Error(ErrorKind::unsupported, *found);
            }
        }
        return {.coverage = coverage};
    });
}

/// `paths` are left by design. The `findings` are of parts that we should have liked to read.
Check tell_of_unread(const std::vector<std::string>& paths, const std::vector<Finding>& findings) {
    constexpr std::size_t most_named = 12;
    const std::string left = fmt::format("Not read, and checked only when named: {}", quote_some(paths, most_named));
    if (findings.empty()) return skipped("unread", left);
    return {"unread", CheckStatus::warn, "Some of its parts cannot be read" + (paths.empty() ? "" : ". " + left),
            findings};
}

}  // namespace

std::string_view name_of(State state) {
    switch (state) {
        case State::finished: return "finished";
        case State::unfinished: return "unfinished";
        case State::damaged: return "damaged";
        case State::unloadable: return "unloadable";
        case State::unchecked: return "unchecked";
        case State::unrecognised: return "unrecognised";
        case State::unreadable: return "unreadable";
    }
    return "";
}

namespace {

struct Tally {
    std::vector<std::string> sound;
    std::vector<Finding> findings;
};

void look_into(const Part& part, bool is_damage_known, const Reading& reading, Tally& tally,
               std::vector<Finding>& beyond_us) {
    if (const std::vector<Damage> damage = part.damage(); !damage.empty()) {
        if (!is_damage_known) tally.findings.push_back({damage.front().message, {}, part.path});
        return;
    }
    // Generators and schedulers are pickles of anything.
    const bool has_weights = part.kind != StepPart::Kind::state;
    if (part.failure && has_weights) beyond_us.push_back({part.failure->what(), {}, part.path});
    std::vector<Checkpoint> readable;
    add_readable(part, readable);
    if (readable.empty()) return;
    Condition condition = reading.engine != nullptr ? read_parts(readable, reading) : Condition();
    if (condition.state == State::finished) tally.sound.push_back(part.path);
    if (condition.state == State::finished || (condition.state != State::damaged && !has_weights)) return;
    (condition.state == State::damaged ? tally.findings : beyond_us)
        .push_back({std::move(condition.cause), {}, part.path});
}

}  // namespace

std::vector<Check> check_other_parts(const OpenedStep& step, std::span<const Format> formats, const Reading& reading) {
    Tally files;
    Tally folders;
    std::vector<Finding> beyond_us;
    const auto tally_of = [&](const Part& part) -> Tally& { return part.path.ends_with('/') ? folders : files; };
    for (const Part& part : step.others) look_into(part, true, reading, tally_of(part), beyond_us);
    const Beside beside = open_beside(step, formats);
    for (const Part& part : beside.parts) look_into(part, false, reading, tally_of(part), beyond_us);

    std::vector<Check> checks;
    const auto add = [&](const char* name, Tally& tally, const char* if_any) {
        if (tally.sound.empty() && tally.findings.empty()) return;
        checks.push_back(verdict(
            name, std::move(tally.findings), CheckStatus::fail,
            fmt::format("{} {}", reading.engine != nullptr ? "Read" : "Opened", quote_some(tally.sound)), if_any));
    };
    add("companions", files, "Damage in the files beside the checkpoint");
    if (checks.empty()) checks.push_back(skipped("companions", "No other torch.save file lies beside it"));
    add("other-parts", folders, "Damage in the step's other folders");
    if (!beyond_us.empty() || !beside.unread.empty()) checks.push_back(tell_of_unread(beside.unread, beyond_us));
    return checks;
}

Condition examine(const Step& step, std::span<const Format> formats, const Reading& reading, Use use) {
    const Folder folder = step.folder();
    const bool is_lone_model = use == Use::weights && step.trainer == nullptr;
    std::string sign = is_lone_model ? marker_sign(step) : why_unfinished(step);
    if (sign.empty() && is_lone_model) sign = templated_sign(step, folder);
    if (!sign.empty()) return {State::unfinished, std::move(sign)};

    std::vector<Checkpoint> parts;
    Condition worst =
        step.rank_files.empty() ? open_parts(step, formats, use, parts) : Condition{.weights = step.label()};
    for (const std::string& path : step.rank_files) {
        const Step of_rank{step.around / path.substr(0, path.find('/')), step.name, step.trainer};
        if (reading.engine == nullptr) parts.clear();
        Condition condition = open_parts(of_rank, formats, use, parts);
        if (condition.state == State::damaged) return condition;
        if (condition.state != State::finished) worst = std::move(condition);
    }
    const bool is_settled = worst.state == State::damaged || worst.state == State::unloadable;
    if (is_settled || reading.engine == nullptr || parts.empty()) return worst;
    Condition read = read_parts(parts, reading);
    read.weights = worst.weights;
    return read.state == State::damaged || worst.state == State::finished ? read : worst;
}

}  // namespace shardwright::runs
