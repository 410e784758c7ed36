#pragma once

#include "converters/model/settings.h"

/// Which settings change what a model computes. A translation carries those that it reads. Any other must have its
/// neutral value or be listed as harmless, so that one which a newer release adds stops the job.
namespace shardwright::recipes {

/// Megatron's or NeMo's settings with which stored rows mean something else than in a Llama, as "name=value".
[[nodiscard]] std::vector<std::string> other_meanings_in(const Settings& trainer);

/// Those that no config.json of a Llama or its kin can express.
[[nodiscard]] std::vector<std::string> uncarried_in_trainer(const Settings& trainer);

/// The settings of a Hugging Face language model that a trainer's Llama cannot be given.
[[nodiscard]] std::vector<std::string> uncarried_in_hf(const Settings& config);

}  // namespace shardwright::recipes
