#pragma once

#include <optional>
#include <string>

#include "core/checkpoint/value.h"

namespace shardwright::megatron {

/// Lays parameters out in one of the flat tensors of distrib_optim.pt, which is a buffer's buckets end to end. They
/// must be given in the reverse of the model's order.
class BufferCursor {
public:
    explicit BufferCursor(std::optional<std::int64_t> bucket_size = std::nullopt) : bucket_size_(bucket_size) {}

    /// That of a job with `args`, for one virtual chunk of a rank that has `rank_elements` in all its parameters.
    [[nodiscard]] static BufferCursor of(ValueRef args, int stage, std::size_t chunk, std::int64_t rank_elements);

    /// Where the next parameter starts. An embedding that two stages share has a bucket of its own.
    std::int64_t place(std::int64_t elements, bool is_shared);

    [[nodiscard]] std::int64_t end() const { return end_; }

private:
    std::optional<std::int64_t> bucket_size_;
    std::int64_t bucket_start_ = 0;
    std::int64_t end_ = 0;
};

/// Whether the parameter `name` of a rank's state dict is a tied embedding or the last stage's copy of it.
[[nodiscard]] bool is_shared_embedding(const std::string& name, ValueRef args);

}  // namespace shardwright::megatron
