#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/engine/engine.h"
#include "core/tensor/box_index.h"

namespace shardwright {

/// Finds the shards that a tile has parts of. It points into the tensor's source, which must outlive it.
class ShardLookup {
public:
    struct Part {
        std::size_t shard;
        Box box;
    };

    explicit ShardLookup(const Tensor& tensor);

    [[nodiscard]] std::span<const Shard> shards() const { return shards_; }
    [[nodiscard]] std::vector<Part> parts_of(const Box& box) const;

private:
    std::span<const Shard> shards_;
    BoxIndex index_;
};

/// Whether two shards are parts of one that is stored, as a transform may cut them.
[[nodiscard]] bool are_stored_together(const Shard& a, const Shard& b);

/// Whether `shard` stands for zeros that a transform added, and that no file holds.
[[nodiscard]] bool is_padding(const Shard& shard);

/// "rank 5, __5_0.distcp", or the file alone if the rank is unknown.
[[nodiscard]] std::string place_of(const Shard& shard);

/// "[902, 77]"
[[nodiscard]] std::string format_index(const Dims& index);

/// Gathers the result of one job from its tiles.
class Tally {
public:
    virtual ~Tally() = default;

    /// Called from several threads at once.
    virtual void take(const Tile& tile) = 0;
    /// Called on one thread at a time, over all tallies. `unreadable` says why some tiles were left out, or is empty.
    virtual void finish(const std::string& unreadable) = 0;
};

/// Streams each job into a Tally that lives only while the job runs. A job that meets damage starts afresh shard by
/// shard, so that its Tally gets all that can be read.
void scan(const Engine& engine, const std::string& stage, std::span<const TensorJob> jobs,
          const std::function<std::unique_ptr<Tally>(std::size_t job)>& make_tally);

}  // namespace shardwright
