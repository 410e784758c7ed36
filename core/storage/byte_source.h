#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/base/file_label.h"

namespace shardwright {

/// Bytes that can be read at any position, from any thread: a file, a member of an archive, a block of memory.
class ByteSource {
public:
    ByteSource(std::string name, std::string label) : name_(std::move(name)), label_(std::move(label)) {}
    ByteSource(const ByteSource&) = delete;
    ByteSource& operator=(const ByteSource&) = delete;
    virtual ~ByteSource() = default;

    /// The name within its Store.
    [[nodiscard]] const std::string& name() const { return name_; }
    /// What a message calls it: for a file, the path as the user gave it.
    [[nodiscard]] const FileLabel& label() const { return label_; }

    [[nodiscard]] virtual std::int64_t size() const = 0;

    /// Whether going backwards is costly, as in a compressed stream.
    [[nodiscard]] virtual bool is_sequential() const { return false; }

    /// Fills all of `into`, or throws.
    void read(std::int64_t offset, std::span<std::byte> into) const;
    [[nodiscard]] std::string read(std::int64_t offset, std::int64_t length) const;

    /// The first `length` bytes, or all if there are fewer.
    [[nodiscard]] std::string head(std::int64_t length) const;

    /// Everything, unless that is more than `limit` bytes.
    [[nodiscard]] std::string read_all(std::int64_t limit) const;

    /// Throws unless the range exists.
    void require(std::int64_t offset, std::int64_t length) const;

private:
    /// The range is not empty, and is known to exist.
    virtual void read_within(std::int64_t offset, std::span<std::byte> into) const = 0;

    std::string name_;
    FileLabel label_;
};

using SharedSource = std::shared_ptr<const ByteSource>;

[[nodiscard]] SharedSource memory_source(std::string bytes, std::string name, std::string label);

/// A part of a source, with the CRC-32 that its container records for exactly these bytes, if there is one.
struct ByteRange {
    SharedSource source;
    std::int64_t offset = 0;
    std::int64_t length = 0;
    std::optional<std::uint32_t> crc = std::nullopt;

    [[nodiscard]] static ByteRange all_of(SharedSource source);
};

/// `range` as a source of its own, as for a member of an archive. Its CRC is not checked.
[[nodiscard]] SharedSource range_source(ByteRange range, std::string name, std::string label);

}  // namespace shardwright
