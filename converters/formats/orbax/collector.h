#pragma once

#include <map>

#include "converters/formats/orbax/sharding.h"
#include "core/base/error.h"
#include "core/checkpoint/soundness.h"

namespace shardwright::orbax {

/// Makes a Checkpoint of the leaves of trees, in the order in which they are added.
class Collector {
public:
    explicit Collector(std::string label) { checkpoint_.label = std::move(label); }

    /// For its files, notices, omissions and damage.
    [[nodiscard]] Checkpoint& checkpoint() { return checkpoint_; }

    /// `sharding` may be null.
    void add_tensor(const KeyPath& path, Tensor tensor, const Sharding* sharding = nullptr);
    /// Adds the number that a tensor with no axes holds, as an item. Any other tensor stays one.
    void add_scalar(const KeyPath& path, Tensor tensor);
    void add_complex(const KeyPath& path, double real, double imaginary);
    /// A value that is in a file. It is read when it is asked for.
    void add_bytes(const KeyPath& path, const ByteRange& bytes);
    void add_value(const KeyPath& path, ValueRef value);

    /// Runs `add`. If that throws, the leaf at `path` is recorded as damaged instead.
    void add_or_record_damage(const KeyPath& path, const std::function<void()>& add);

    /// The result still has to go through `check_index`.
    [[nodiscard]] Checkpoint finish() &&;

private:
    struct MeshUse {
        std::vector<SavedAxis> axes;
        std::size_t tensors = 0;
    };

    [[nodiscard]] Entry next_entry(const KeyPath& path) const;

    Checkpoint checkpoint_;
    FileDemands demands_;
    std::map<std::string, Damage> failures_;  ///< By cause.
    std::map<std::string, MeshUse> meshes_;
};

/// `keys` below `root`.
[[nodiscard]] KeyPath path_below(KeyPath root, const KeyPath& keys);

}  // namespace shardwright::orbax
