#include "converters/trainers/condition.h"

#include "converters/formats/megatron/integrity_check.h"
#include "converters/formats/torch/companion_check.h"
#include "converters/trainers/conventions.h"
#include "converters/trainers/paths.h"

namespace shardwright::runs {
namespace {

void require_pass(const Check& check) {
    if (check.status == CheckStatus::fail) throw Error(ErrorKind::damaged, "{}", check.findings.front().message);
}

void check(const Location& location, std::span<const Format> formats, const Engine* deep) {
    const Checkpoint checkpoint = open_checkpoint(location, formats);
    if (!checkpoint.damage.empty()) throw Error(ErrorKind::damaged, "{}", checkpoint.damage.front().message);
    if (location.file.empty()) require_pass(checks::check_companions(checkpoint, *location.folder, deep));
    if (deep != nullptr) checks::read_everything(checkpoint, *deep);
    const Check integrity = checks::check_integrity(checkpoint, deep);
    require_pass(integrity);
    if (deep != nullptr && integrity.status == CheckStatus::skip && checks::integrity_manifest(checkpoint)) {
        throw Error(ErrorKind::unsupported, "{}", integrity.message);
    }
}

Condition examine_part(const fs::path& path, std::span<const Format> formats, const Engine* deep) {
    try {
        const std::optional<Location> location = recognise(path, formats);
        if (!location) {
            if (!is_folder(path)) reject_empty_or_lfs_pointer(*open_file(path));
            return {State::unrecognised, fmt::format("{} holds no checkpoint in a known format", path.string())};
        }
        check(*location, formats, deep);
        return {};
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        std::string cause = error.what();
        if (cause.ends_with('.')) cause.pop_back();
        const bool is_lost = error.kind() == ErrorKind::damaged || error.kind() == ErrorKind::not_found;
        return {is_lost ? State::damaged : State::unchecked, std::move(cause)};
    }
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

Condition examine(const Step& step, std::span<const Format> formats, const Engine* deep) {
    if (std::string sign = why_unfinished(step); !sign.empty()) return {State::unfinished, std::move(sign)};
    const Contents contents = step.convention->contents(step);
    if (!contents.lack.empty()) return {State::damaged, contents.lack};
    Condition worst = examine_part(contents.weights, formats, deep);
    for (const fs::path& companion : contents.companions) {
        if (worst.state == State::damaged) break;
        Condition condition = examine_part(companion, formats, deep);
        if (condition.state == State::damaged || worst.state == State::finished) worst = std::move(condition);
    }
    return worst;
}

}  // namespace shardwright::runs
