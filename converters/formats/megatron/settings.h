#pragma once

#include <string>
#include <variant>
#include <vector>

#include "core/checkpoint/checkpoint.h"
#include "core/layout/mesh.h"

/// Keeping what a checkpoint says about itself true: Megatron's `args`, and the same fields in YAML and JSON files.
namespace shardwright::megatron {

struct Setting {
    std::string name;
    /// `std::monostate` is None.
    std::variant<std::monostate, bool, std::int64_t, std::string> value;
    /// Whether it must be added where it is absent. Otherwise it is what absence means.
    bool is_needed = false;

    /// As JSON and YAML spell it.
    [[nodiscard]] std::string literal() const;
};

/// Unless the checkpoint has settings, takes them and the mesh from a model's config in a YAML side file. The fields
/// that `args` has under other names are added.
void take_settings_from(Checkpoint& checkpoint, std::string_view file_name, std::string_view section);

/// The fields that describe `mesh`, under the names of both `args` and the model's config. Throws if Megatron has no
/// such axes.
[[nodiscard]] std::vector<Setting> settings_for(const Mesh& mesh, std::int64_t layers);

/// Whether Megatron can number its ranks as `mesh` does.
[[nodiscard]] bool has_megatrons_order(const Mesh& mesh);

/// The checkpoint's `args`, from what a selection left of its item, its settings, or its item. Absent if it has none.
[[nodiscard]] Value args_of(const Checkpoint& checkpoint);

/// Changes the checkpoint's settings, and whichever items it has for them. Does nothing if it has no settings.
void edit_args(Checkpoint& checkpoint, const std::vector<Setting>& changes);

/// For a target that Megatron loads: makes `args`, with `changes`, the checkpoint's settings and one item, even if a
/// selection has left that out. Does nothing if it has no `args`.
void update_args(Checkpoint& checkpoint, const std::vector<Setting>& changes);

/// `yaml` with new values for the fields that it has, at any depth. All else stays byte for byte.
[[nodiscard]] std::string update_yaml(std::string_view yaml, const std::vector<Setting>& changes);

}  // namespace shardwright::megatron
