#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/storage/byte_source.h"
#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

namespace shardwright::safetensors {

struct HeaderEntry {
    std::string name;
    DType dtype = DType::uint8;
    Dims shape;
    std::int64_t offset = 0;  ///< Of its elements, from the start of the file.
    std::int64_t length = 0;
    /// If not empty, why the entry cannot be a tensor of ours; its dtype and shape then mean nothing.
    std::string unsupported = {};
};

struct Header {
    std::vector<HeaderEntry> entries;  ///< In the order of their data.
    std::map<std::string, std::string> metadata;
    std::int64_t end = 0;  ///< Where the last tensor ends.
};

/// Whether a safetensors image seems to start at `offset`. The format has no magic number.
[[nodiscard]] bool looks_like_header(const ByteSource& file, std::int64_t offset);

/// Reads and checks the header of the image at `offset`. It does not check that the data is there.
[[nodiscard]] Header read_header(const ByteSource& file, std::int64_t offset);

[[nodiscard]] bool can_hold(DType dtype, const Dims& shape);

/// The bytes before the data, for entries that follow each other in the order given. Sets their offsets.
[[nodiscard]] std::string make_header(std::span<HeaderEntry> entries,
                                      const std::map<std::string, std::string>& metadata);

}  // namespace shardwright::safetensors
