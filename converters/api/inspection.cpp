#include "converters/api/inspection.h"

#include <fmt/core.h>

namespace shardwright::api {

void Inspection::note_damage(const Checkpoint& checkpoint) {
    for (const Damage& damage : checkpoint.damage) {
        warn(damage.message);
        damaged_names_.insert(damage.names.begin(), damage.names.end());
    }
}

void Inspection::note_unreadable(const std::string& name, const std::string& why) {
    if (!why.empty() && !damaged_names_.contains(name)) warn(why);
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
