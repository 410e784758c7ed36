#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "core/checkpoint/tensor_source.h"
#include "core/tensor/box_index.h"

namespace shardwright {

struct Piece;
struct Tensor;

/// A tensor as it lies in files. Every reader makes these, and supplies only the way to find a shard's elements.
class StoredTensor final : public TensorSource, public std::enable_shared_from_this<StoredTensor> {
public:
    /// Finds the elements of `shard`, the one at `index` in the list given to the constructor. It is called when the
    /// shard is first read, so opening a checkpoint touches only its index. The replicas are numbered after the shards.
    using Locator = std::function<StoredArray(const Shard& shard, std::size_t index)>;

    /// Throws if the shape is impossible. Shards that do not tile it are reported by `fault`.
    StoredTensor(DType dtype, const Dims& shape, std::vector<Shard> shards, Locator locator,
                 std::vector<Shard> replicas = {});

    /// Why the shards do not make up the tensor, or "". A faulty tensor cannot be read.
    [[nodiscard]] const std::string& fault() const { return fault_; }

    [[nodiscard]] std::span<const Shard> shards() const override { return shards_; }
    [[nodiscard]] std::span<const Shard> replicas() const override { return replicas_; }
    [[nodiscard]] TileProgram lower(const Box& box) const override;
    [[nodiscard]] AccessPattern access_pattern() const override;

    /// Replica number `index` as an array of its own.
    [[nodiscard]] std::shared_ptr<const StoredTensor> replica(std::size_t index) const;

    /// What is left of a faulty tensor: a source with its shards that reads any box within one of them. Null if there
    /// is no fault, or if some shards lie outside the tensor.
    [[nodiscard]] std::shared_ptr<const TensorSource> remains() const;

private:
    class Remains;

    /// The part `part` of shard number `index`, for a tile of `box`.
    [[nodiscard]] Piece piece_of(std::size_t index, Box part, const Box& box) const;
    [[nodiscard]] StoredArray locate(std::size_t index) const;

    DType dtype_;
    std::vector<Shard> shards_;
    std::vector<Shard> replicas_;
    Locator locator_;
    BoxIndex index_;
    std::string fault_;
    bool has_lost_shards_ = false;  ///< Then the locator numbers them otherwise.
    mutable std::mutex mutex_;
    mutable std::vector<std::optional<StoredArray>> located_;
};

/// The Locator for shards that are bare C-order elements at their offsets.
[[nodiscard]] StoredArray locate_bare_shard(const Shard& shard, std::size_t index);

/// A whole file as a tensor of bytes, so that the engine streams it on all cores within its memory cap.
[[nodiscard]] Tensor file_as_tensor(const SharedSource& file);

}  // namespace shardwright
