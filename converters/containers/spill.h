#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace shardwright {

/// Room on disk for bytes that are needed again but must not stay in memory. All spills share one nameless file in
/// $TMPDIR, or else in /var/tmp, since /tmp is often memory. So they take one descriptor and outlive no process.
class Spill {
public:
    explicit Spill(std::int64_t size);
    Spill(const Spill&) = delete;
    Spill& operator=(const Spill&) = delete;
    /// Gives the room back.
    ~Spill();

    void write(std::int64_t offset, std::span<const std::byte> bytes) const;
    /// May be called from any thread. The bytes must have been written.
    void read(std::int64_t offset, std::span<std::byte> into) const;

private:
    struct File;

    std::shared_ptr<File> file_;
    std::int64_t size_;
    std::int64_t begin_;
};

}  // namespace shardwright
