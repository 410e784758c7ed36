#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/checkpoint/rename.h"
#include "core/checkpoint/select.h"
#include "core/engine/engine.h"

/// What the command line and the window both call: a request goes in and a plain result comes out. Failures are
/// Errors, and a Progress reports and cancels.
namespace shardwright::operations {

struct InputRequest {
    std::filesystem::path path;
    Selection selection = {};
    Renaming renaming = {};
    /// Where `path` is a run: the step to open rather than the latest.
    std::optional<std::int64_t> step = std::nullopt;
};

/// Selects by the names in the files, then renames.
[[nodiscard]] Checkpoint apply_input_options(Checkpoint checkpoint, const InputRequest& request);

[[nodiscard]] Checkpoint open_input(const InputRequest& request);

/// Throws if `target` is in, or would replace, what the request's path names. For a run that is more than the one step
/// which is read.
void refuse_target_in_input(const InputRequest& request, const std::filesystem::path& target);

/// The Device for "auto", "cpu" or "cuda[:N]".
[[nodiscard]] const Device& device_named(const std::string& name);

}  // namespace shardwright::operations
