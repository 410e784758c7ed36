#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

namespace shardwright {

struct ByteAt {
    std::int64_t offset;
    std::byte value;
};

/// The first and the last byte other than zero of each stretch that a process wrote to a new file.
///
/// A file system that cannot merge the writes of several hosts lets one of them put back its stale copy of the file, or
/// of a block that both have touched. That zeroes a start or an end of the other's stretch, so if it loses anything, it
/// loses one of these bytes.
class WrittenEdges {
public:
    /// From any thread. Past `max_stretches`, the two that are nearest count as one.
    void add(std::int64_t offset, std::span<const std::byte> bytes);

    /// In the order of the file.
    [[nodiscard]] std::vector<ByteAt> bytes() const;

    static constexpr std::size_t max_stretches = 32;

private:
    struct Stretch {
        ByteAt first;
        ByteAt last;
    };

    mutable std::mutex mutex_;
    std::vector<Stretch> stretches_;
};

}  // namespace shardwright
