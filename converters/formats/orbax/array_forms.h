#pragma once

#include "converters/formats/orbax/source_tree.h"
#include "core/base/diagnostic.h"
#include "core/layout/layout.h"

namespace shardwright::orbax {

/// What Orbax makes of a tensor when its caller asks for nothing else.
struct ArrayForm {
    /// Null for a NumPy array.
    SharedSharding sharding;
    /// Set for the data of a PRNG key.
    std::string random_key_kind;
};

/// For each tensor: its place on the mesh of `placement`, or if that only keeps the stored boxes, the sharding that it
/// was saved with. JAX accepts every one of them. What had to be changed for that is added to `notices`.
[[nodiscard]] std::vector<ArrayForm> array_forms(const Checkpoint& checkpoint, const Placement& placement,
                                                 const SourceTree& original, Diagnostics& notices);

}  // namespace shardwright::orbax
