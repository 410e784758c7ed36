#include "converters/trainers/condition.h"

#include "converters/formats/megatron/integrity_check.h"
#include "converters/formats/torch/companion_check.h"
#include "converters/trainers/conventions.h"
#include "converters/trainers/paths.h"
#include "core/base/text.h"
#include "core/checkpoint/missing_files.h"
#include "core/checkpoint/role.h"

namespace shardwright::runs {
namespace {

void require_pass(const Check& check) {
    if (check.status == CheckStatus::fail) throw Error(ErrorKind::damaged, "{}", check.findings.front().message);
}

/// Adds the checkpoint at `location` to `parts`, and with `wants_companions` the torch.save files beside it.
void open_sound(const Location& location, std::span<const Format> formats, bool wants_companions,
                std::vector<Checkpoint>& parts) {
    Checkpoint checkpoint = open_with_manifest(location, formats);
    if (!checkpoint.damage.empty()) {
        const std::string missing = describe_missing_files(checkpoint);
        throw Error(ErrorKind::damaged, "{}{}{}", checkpoint.damage.front().message, missing.empty() ? "" : " ",
                    missing);
    }
    if (wants_companions) assign_roles(checkpoint);
    std::vector<Checkpoint> companions;
    if (location.file.empty()) {
        require_pass(checks::check_companions(checkpoint, *location.folder, nullptr));
        if (wants_companions) companions = checks::open_companions(checkpoint, *location.folder);
    }
    require_pass(checks::check_integrity(checkpoint, nullptr));
    parts.push_back(std::move(checkpoint));
    std::ranges::move(companions, std::back_inserter(parts));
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

Condition examine_part(const fs::path& path, std::span<const Format> formats, const Reading& reading,
                       std::vector<Checkpoint>& parts) {
    return condition_by([&]() -> Condition {
        const std::optional<Location> location = recognise(path, formats);
        if (!location) {
            if (!is_folder(path)) reject_empty_or_lfs_pointer(*open_file(path));
            return {State::unrecognised, fmt::format("{} holds no checkpoint in a known format", path.string())};
        }
        open_sound(*location, formats, reading.engine != nullptr, parts);
        return {};
    });
}

Condition read_parts(std::span<const Checkpoint> parts, const Reading& reading) {
    return condition_by([&]() -> Condition {
        const Coverage coverage = read_step(parts, reading);
        for (const Checkpoint& part : parts) {
            for (const Code code : {Code("never-written"), Code("manifest-unknown")}) {
                const Diagnostic* found = find_code(part.notices, code);
                if (found == nullptr) continue;
                throw Error(found->severity == Severity::harm ? ErrorKind::damaged : ErrorKind::unsupported, *found);
            }
        }
        return {.coverage = coverage};
    });
}

}  // namespace

std::string_view name_of(State state) {
    switch (state) {
        case State::finished: return "finished";
        case State::unfinished: return "unfinished";
        case State::damaged: return "damaged";
        case State::unchecked: return "unchecked";
        case State::unrecognised: return "unrecognised";
        case State::unreadable: return "unreadable";
    }
    return "";
}

std::optional<Check> check_other_parts(const fs::path& path, std::span<const Format> formats, const Engine& engine) {
    const Reading reading{&engine};
    std::vector<std::string> sound;
    std::vector<Finding> findings;
    for (const fs::path& companion : parts_of(path).companions) {
        std::vector<Checkpoint> parts;
        Condition condition = examine_part(companion, formats, reading, parts);
        if (condition.state == State::finished) condition = read_parts(parts, reading);
        const std::string name = companion.lexically_relative(path).string();
        if (condition.state == State::finished) sound.push_back(name);
        if (condition.state == State::damaged) findings.push_back({std::move(condition.cause), {}, name});
    }
    if (sound.empty() && findings.empty()) return std::nullopt;
    return verdict("other-parts", std::move(findings), CheckStatus::fail, "Read " + quote_some(sound),
                   "Damage in the step's other folders");
}

Condition examine(const Step& step, std::span<const Format> formats, const Reading& reading) {
    if (std::string sign = why_unfinished(step); !sign.empty()) return {State::unfinished, std::move(sign)};
    const Contents contents = step.convention->contents(step);
    if (!contents.lack.empty()) return {State::damaged, contents.lack};
    std::vector<Checkpoint> parts;
    Condition worst = examine_part(contents.weights, formats, reading, parts);
    for (const fs::path& companion : contents.companions) {
        if (worst.state == State::damaged) break;
        if (reading.engine == nullptr) parts.clear();
        Condition condition = examine_part(companion, formats, reading, parts);
        if (condition.state == State::damaged || worst.state == State::finished) worst = std::move(condition);
    }
    if (worst.state == State::damaged || reading.engine == nullptr || parts.empty()) return worst;
    const Condition read = read_parts(parts, reading);
    return read.state == State::damaged || worst.state == State::finished ? read : worst;
}

}  // namespace shardwright::runs
