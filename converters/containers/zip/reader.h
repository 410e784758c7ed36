#pragma once

#include <map>
#include <string>

#include "core/storage/byte_source.h"

namespace shardwright::zip {

struct Record {
    std::uint16_t method = 0;
    std::uint16_t flags = 0;
    std::uint32_t crc = 0;
    std::int64_t stored_size = 0;
    std::int64_t size = 0;
    std::int64_t header_offset = 0;  ///< From the start of the archive.
};

/// A zip archive, which may be a part of a larger file. It goes by the central directory, since torch leaves the sizes
/// out of the local headers. It reads the first and last KiB once, which is all the framing that a small archive has.
class Reader {
public:
    explicit Reader(ByteRange archive);

    [[nodiscard]] const std::map<std::string, Record, std::less<>>& records() const { return records_; }
    /// Null if there is none.
    [[nodiscard]] const Record* find(std::string_view name) const;

    /// Where the record's content is, decompressed if need be, with its CRC.
    [[nodiscard]] ByteRange locate(const Record& record) const;

    /// All of a record of at most `limit` bytes. Its CRC is checked unless it is 0, which is how torch leaves it out.
    [[nodiscard]] std::string read(const Record& record, std::int64_t limit) const;

private:
    struct Directory;

    [[nodiscard]] std::string read_at(std::int64_t offset, std::int64_t length) const;
    [[nodiscard]] Directory find_directory() const;

    ByteRange archive_;
    std::string head_;
    std::string tail_;
    std::map<std::string, Record, std::less<>> records_;
};

}  // namespace shardwright::zip
