#pragma once

#include <string>

namespace shardwright {

/// `message` with a full stop, unless it ends a sentence already, so that more can follow it.
[[nodiscard]] inline std::string as_sentence(std::string message) {
    if (!message.ends_with('.') && !message.ends_with('?')) message += '.';
    return message;
}

}  // namespace shardwright
