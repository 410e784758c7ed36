#pragma once

#include "converters/model/model.h"
#include "converters/transforms/lora/adapter.h"

/// The heads of classifiers and reward models, which an adapter adds to its base or gives another size.
namespace shardwright::lora {

/// Makes config.json describe `count` labels, by the names that an adapter's own config.json has for them, if any.
/// False if there is no config.json that counts labels as transformers does.
bool set_labels(Model& model, std::int64_t count, std::span<const Adapter> adapters);

/// If an adapter was trained with a head that `base` lacks, makes `base` the class with that head: it gets the head in
/// place of its own, and the config for it.
void fit_new_head(Model& base, std::span<const Adapter> adapters);

}  // namespace shardwright::lora
