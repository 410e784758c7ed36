#pragma once

#include "core/checkpoint/value.h"
#include "core/storage/byte_source.h"

namespace shardwright {

/// A YAML file of settings, as dicts, lists and scalars. Tags are ignored. Errors name the file.
[[nodiscard]] Value read_yaml(const ByteSource& file);

}  // namespace shardwright
