#pragma once

#include "core/checkpoint/checkpoint.h"

namespace shardwright::recipes {

/// Whether the config.json that was saved with `checkpoint` makes the model compute otherwise than `given` does, as
/// after training for a longer context. It is then the truth, and a warning says so.
[[nodiscard]] bool keeps_own_config(Checkpoint& checkpoint, const ByteSource& given);

/// Gives the config.json of `model` what that of `trained` says about the computation, such as RoPE and the context's
/// length. Sizes stay, and so does a config beside a trainer's settings. Returns whether that changed it.
bool follow_settings(Checkpoint& model, const Checkpoint& trained);

/// The settings by which the two config.json files make a model compute differently, whatever its head is.
[[nodiscard]] std::vector<std::string> differing_settings(const Checkpoint& model, const Checkpoint& trained);

}  // namespace shardwright::recipes
