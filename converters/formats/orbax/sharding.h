#pragma once

#include <map>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::orbax {

/// How JAX had laid an array out. The stored chunks need not be the devices' shards.
struct Sharding {
    std::vector<SavedAxis> mesh;
    /// "P('fsdp', None)"
    std::string partition_spec;
};

/// What an item's `_sharding` file says.
class Shardings {
public:
    Shardings() = default;
    explicit Shardings(const ByteSource& file);

    /// Null for an array that was on no mesh.
    [[nodiscard]] const Sharding* find(const std::string& storage_name) const;

private:
    std::map<std::string, Sharding> by_key_;
};

}  // namespace shardwright::orbax
