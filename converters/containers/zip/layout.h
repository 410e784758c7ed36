#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace shardwright::zip {

/// Lays out a zip archive of stored records before their content is known, so that it can be written in any order.
/// Content starts on a multiple of 64 bytes from the start of the archive. Zip64 fields are used where needed.
class Layout {
public:
    static constexpr std::int64_t alignment = 64;

    /// Returns the number of the new record.
    std::size_t add(std::string name, std::int64_t size);

    [[nodiscard]] std::int64_t header_offset(std::size_t record) const { return records_[record].header_offset; }
    [[nodiscard]] std::int64_t content_offset(std::size_t record) const { return records_[record].content_offset; }
    [[nodiscard]] std::int64_t directory_offset() const { return end_; }
    [[nodiscard]] std::int64_t size() const;

    /// The bytes from `header_offset` to `content_offset`.
    [[nodiscard]] std::string header(std::size_t record, std::uint32_t crc) const;
    /// The bytes from `directory_offset` to the end, given the CRC of each record.
    [[nodiscard]] std::string directory(std::span<const std::uint32_t> crcs) const;

private:
    struct Record {
        std::string name;
        std::int64_t size;
        std::int64_t header_offset;
        std::int64_t content_offset;
    };

    std::vector<Record> records_;
    std::int64_t end_ = 0;
};

}  // namespace shardwright::zip
