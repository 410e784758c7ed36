#pragma once

#include <filesystem>

#include "core/checkpoint/checkpoint.h"

/// The Hugging Face model that a checkpoint was trained from, which `Translation::hf_assets` names.
namespace shardwright::recipes {

/// The assets at `path` as side files, and the index of the weights if they lie whole beside a config.json.
[[nodiscard]] Checkpoint open_base(const std::filesystem::path& path);

/// For a family whose weights are not known here, holds `hf` to those of `base`, and lets config.json follow a
/// vocabulary that has grown since. What differs is a harm if `hf` is exported.
void hold_to_base(Checkpoint& hf, const Checkpoint& base);

}  // namespace shardwright::recipes
