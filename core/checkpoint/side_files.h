#pragma once

#include <functional>

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// The side file `name`, or null.
[[nodiscard]] SharedSource side_file(const Checkpoint& checkpoint, std::string_view name);

/// The same, in whichever of the checkpoint's folders.
[[nodiscard]] SharedSource side_file_anywhere(const Checkpoint& checkpoint, std::string_view name);

/// Adds `file`, in place of any of its name.
void set_side_file(Checkpoint& checkpoint, SharedSource file);

/// Replaces the side file `name`, if there is one, by what `edit` makes of its text. Returns whether that changed it.
bool edit_side_file(Checkpoint& checkpoint, std::string_view name,
                    const std::function<std::string(std::string text)>& edit);

}  // namespace shardwright
