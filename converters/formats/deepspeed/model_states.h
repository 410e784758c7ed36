#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "converters/formats/deepspeed/rank_file.h"

/// The entries that come from the first model_states file.
namespace shardwright::deepspeed {

/// Adds the model under bare names, in the order of its state dict. `merged` holds the parameters that were joined
/// from all ranks, which take the place of what the state dict has for them. `experts` are the entries of the
/// experts' files, which come last. `stage` is 0 without ZeRO.
void add_model(Checkpoint& checkpoint, RankFile& file, int stage, const std::vector<Tensor>& merged,
               const Checkpoint& experts);

/// Adds all else: counters, the config, the scheduler and the caller's own state. With `is_wanted`, only some keys.
void add_values(Checkpoint& checkpoint, RankFile& file, int stage,
                const std::function<bool(const std::string& key)>& is_wanted = {});

[[nodiscard]] std::set<std::string> buffer_names_in(const RankFile& file);

/// Whether `name` is among those, which are of the experts of rank 0 only.
[[nodiscard]] bool is_buffer(const std::string& name, const std::set<std::string>& buffer_names);

/// Whether `key` of the file holds the model or says how it is cut, so that merging uses it up.
[[nodiscard]] bool describes_model(std::string_view key);

}  // namespace shardwright::deepspeed
