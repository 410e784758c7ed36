#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/storage/byte_source.h"

/// The pieces that OCDBT's manifests and nodes are made of.
namespace shardwright::ocdbt {

inline constexpr std::string_view manifest_magic = "\x0c\xdb\x3a\x2a";
inline constexpr std::string_view node_magic = "\x0c\xdb\x20\xde";

/// The decompressed body of the manifest or node in `place`. Throws unless its magic, length and CRC-32C are right.
[[nodiscard]] std::string read_body(const ByteRange& place, std::string_view magic);

/// A file that a manifest or node refers to.
struct DataFile {
    std::string path;
    /// The start of `path` that the paths in its own nodes are relative to.
    std::string base;
};

/// One field of all the records of a table, as OCDBT stores them.
using Column = std::vector<std::int64_t>;

/// Takes a body apart from front to back. Everything throws if the body is too short for it.
class BodyReader {
public:
    explicit BodyReader(std::string_view body) : body_(body) {}

    [[nodiscard]] std::int64_t position() const { return position_; }
    void expect_end() const;

    std::string_view bytes(std::int64_t count);
    int byte() { return static_cast<unsigned char>(bytes(1)[0]); }
    /// A varint. One of 2^63 or more comes out negative, and so fails every check of a size or a place.
    std::int64_t number();
    Column column(std::int64_t count);

    /// The lengths of `count` strings that each start as the one before does. Their bytes come further on.
    struct StringLengths {
        Column shared;
        Column own;
    };
    StringLengths string_lengths(std::int64_t count);
    /// Those strings, each with `prefix` in front.
    std::vector<std::string> strings(const StringLengths& lengths, const std::string& prefix);

    /// A table of files, whose paths are relative to `base`.
    std::vector<DataFile> files(const std::string& base);

private:
    std::string_view body_;
    std::int64_t position_ = 0;
};

}  // namespace shardwright::ocdbt
