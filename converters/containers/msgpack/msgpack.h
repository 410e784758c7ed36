#pragma once

#include <optional>

#include "core/checkpoint/value.h"

/// MessagePack as inert values. The usual libraries want the whole message in memory, and here that is a whole model.
namespace shardwright::msgpack {

/// The one value that fills `message`. Byte strings and the payloads of extensions are not read: they become blobs.
[[nodiscard]] Value parse(const ByteRange& message);

/// The type of the extension that `blob` is the payload of. Nothing for a byte string.
[[nodiscard]] std::optional<int> extension_type(ValueRef blob);

/// Whether `file` starts with a map whose first key is readable text. The format has no magic number.
[[nodiscard]] bool starts_like_map(const ByteSource& file);

}  // namespace shardwright::msgpack
