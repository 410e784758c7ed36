#include "converters/api/inspection.h"

#include <algorithm>

#include "converters/shardwright.h"
#include "core/analysis/file_checksums.h"

namespace shardwright::api {

runs::OpenedStep step_named(const InputRequest& input) {
    return open_step(runs::resolve(input.path, input.step, formats()));
}

Checkpoint entries_of(runs::OpenedStep step, const InputRequest& input) {
    const bool is_as_stored =
        input.adapters.empty() && !input.translation().changes_names() && !input.selection.weights_only;
    return is_as_stored ? runs::with_optimizer(std::move(step)) : std::move(step.checkpoint);
}

Diagnostics harms_of_source(std::span<const Diagnostic> notices, std::span<const Diagnostic> opened,
                            std::span<const std::string> allowed) {
    Diagnostics harms;
    std::ranges::copy_if(notices, std::back_inserter(harms), [&](const Diagnostic& notice) {
        // That one is a limit of ours, which says nothing against the save.
        return notice.severity == Severity::harm && notice.code != Code("ranks-not-joined") &&
               find_code(opened, notice.code) != nullptr && std::ranges::count(allowed, notice.code.name()) == 0;
    });
    return harms;
}

void Inspection::note_damage(const Checkpoint& checkpoint) {
    for (const Damage& damage : checkpoint.damage) {
        warn(damage.message);
        damaged_names_.insert(damage.names.begin(), damage.names.end());
    }
}

void Inspection::note_unreadable(const std::string& name, const std::string& why) {
    if (!why.empty() && !damaged_names_.contains(name)) warn(why);
}

void Inspection::note_wrong_checksums(const Checkpoint& checkpoint) {
    for (const Diagnostic& wrong : wrong_checksums(checksums_of(checkpoint, WhichFiles::read), engine_)) {
        warn(wrong.text);
    }
}

EngineOptions Inspection::tolerant(EngineOptions options) {
    options.on_wrong_checksum = [this](const std::string& tensor, const Error& cause) {
        warn(cause.within_entry(tensor).what());
    };
    return options;
}

void Inspection::warn(const std::string& message) {
    if (known_warnings_.insert(message).second) warnings_.push_back(message);
}

}  // namespace shardwright::api
