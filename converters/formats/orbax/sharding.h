#pragma once

#include <map>
#include <memory>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::orbax {

/// How JAX lays an array out. The stored chunks need not be the devices' shards.
struct Sharding {
    /// Empty for an array on a single device.
    std::vector<SavedAxis> mesh;
    /// For each axis of the array, or only the first few, the mesh axes that cut it.
    std::vector<std::vector<std::string>> spec;
    /// "P('fsdp', None) on fsdp=4", as `Tensor::sharding` has it. Empty for a new one, and without a mesh.
    std::string text;
    /// As `_sharding` has it.
    std::string json;

    /// A new one, on devices that are numbered from 0 in C order.
    [[nodiscard]] static Sharding on(std::vector<SavedAxis> mesh, std::vector<std::vector<std::string>> spec);

    /// `spec` without the cuts that JAX would refuse for `shape`, since they do not divide it.
    [[nodiscard]] std::vector<std::vector<std::string>> spec_dividing(const Dims& shape) const;
};

using SharedSharding = std::shared_ptr<const Sharding>;

/// The key of an array in `_sharding`.
[[nodiscard]] std::string sharding_key(const std::string& storage_name);

/// What an item's `_sharding` file says.
class Shardings {
public:
    Shardings() = default;
    explicit Shardings(const ByteSource& file);

    /// Null for an array that was not JAX's.
    [[nodiscard]] SharedSharding find(const std::string& storage_name) const;

    /// Each different one once.
    [[nodiscard]] const std::vector<SharedSharding>& all() const { return all_; }

private:
    std::vector<SharedSharding> all_;
    std::map<std::string, SharedSharding> by_key_;
};

}  // namespace shardwright::orbax
