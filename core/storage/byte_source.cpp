#include "core/storage/byte_source.h"

#include <algorithm>
#include <cstring>

#include "core/base/checked.h"
#include "core/base/huge_pages.h"
#include "core/base/units.h"
#include "core/storage/read_ahead.h"

namespace shardwright {
namespace {

/// A small file must not be able to fill the memory. Tensors are streamed, and have no such limit.
constexpr std::int64_t max_decompressed_in_memory = 128 * mebibyte;

class MemorySource final : public ByteSource {
public:
    MemorySource(std::string bytes, std::string name, std::string label)
        : ByteSource(std::move(name), std::move(label)), bytes_(std::move(bytes)) {}

    [[nodiscard]] std::int64_t size() const override { return std::ssize(bytes_); }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        std::memcpy(into.data(), bytes_.data() + offset, into.size());
    }

    std::string bytes_;
};

class RangeSource final : public ByteSource {
public:
    RangeSource(ByteRange range, std::string name, std::string label)
        : ByteSource(std::move(name), std::move(label)), range_(std::move(range)) {}

    [[nodiscard]] std::int64_t size() const override { return range_.length; }
    [[nodiscard]] bool is_sequential() const override { return range_.source->is_sequential(); }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        range_.source->read(range_.offset + offset, into);
    }

    ByteRange range_;
};

}  // namespace

void ByteSource::require(std::int64_t offset, std::int64_t length) const {
    if (fits(offset, length, size())) return;
    throw Error(ErrorKind::damaged, "{} is truncated or damaged: {} bytes are needed at offset {}, but it has only {}",
                label_, length, offset, size());
}

void ByteSource::read(std::int64_t offset, std::span<std::byte> into) const {
    require(offset, std::ssize(into));
    if (into.empty()) return;
    const std::size_t served = ReadAhead::serve(*this, offset, into);
    if (served < into.size()) read_within(offset + static_cast<std::int64_t>(served), into.subspan(served));
}

std::string ByteSource::read(std::int64_t offset, std::int64_t length) const {
    require(offset, length);
    if (length > max_decompressed_in_memory && is_sequential()) {
        throw Error(
            ErrorKind::unsupported,
            "{}: an index or a pickle decompresses to {}, and the limit is {}. If it is in an archive, unpack that.",
            label_, format_bytes(length), format_bytes(max_decompressed_in_memory));
    }
    std::string bytes;
    bytes.reserve(static_cast<std::size_t>(length));
    prefer_huge_pages(bytes.data(), bytes.capacity());
    bytes.resize(static_cast<std::size_t>(length));
    read(offset, std::as_writable_bytes(std::span(bytes)));
    return bytes;
}

std::string ByteSource::head(std::int64_t length) const {
    return read(0, std::min(length, size()));
}

std::string ByteSource::read_all(std::int64_t limit) const {
    if (size() > limit) {
        throw Error(ErrorKind::unsupported, "{} has {}, and the limit for such a file is {}", label_,
                    format_bytes(size()), format_bytes(limit));
    }
    return read(0, size());
}

SharedSource memory_source(std::string bytes, std::string name, std::string label) {
    return std::make_shared<MemorySource>(std::move(bytes), std::move(name), std::move(label));
}

ByteRange ByteRange::all_of(SharedSource source) {
    const std::int64_t size = source->size();
    return {std::move(source), 0, size};
}

SharedSource range_source(ByteRange range, std::string name, std::string label) {
    return std::make_shared<RangeSource>(std::move(range), std::move(name), std::move(label));
}

}  // namespace shardwright
