#pragma once

#include <string>
#include <variant>
#include <vector>

#include "core/base/json.h"
#include "core/checkpoint/checkpoint.h"

/// Keeping what a checkpoint says about itself true: Megatron's `args`.
namespace shardwright::megatron {

struct Setting {
    std::string name;
    /// `std::monostate` is None.
    std::variant<std::monostate, bool, std::int64_t, std::string> value;
    /// Whether it must be added where it is absent. Otherwise it is what absence means.
    bool is_needed = false;

    [[nodiscard]] Json json() const;
};

/// Unless the checkpoint has settings, takes them and the mesh from a model's config in a YAML side file. The fields
/// that `args` has under other names are added.
void take_settings_from(Checkpoint& checkpoint, std::string_view file_name, std::string_view section);

/// The checkpoint's `args`, from what a selection left of its item, its settings, or its item. Absent if it has none.
[[nodiscard]] Value args_of(const Checkpoint& checkpoint);

/// Changes the checkpoint's settings, and whichever items it has for them. Does nothing if it has no settings.
void edit_args(Checkpoint& checkpoint, const std::vector<Setting>& changes);

/// For a target that Megatron loads: makes `args`, with `changes`, the checkpoint's settings and one item, even if a
/// selection has left that out. Does nothing if it has no `args`.
void update_args(Checkpoint& checkpoint, const std::vector<Setting>& changes);

}  // namespace shardwright::megatron
