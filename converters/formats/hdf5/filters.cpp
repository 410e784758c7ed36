#include "converters/formats/hdf5/filters.h"

#include <libdeflate.h>

#include <algorithm>
#include <vector>

#include "converters/containers/compressed.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"

namespace shardwright::hdf5 {
namespace {

constexpr std::int64_t checksum_bytes = 4;
constexpr std::int64_t block_bytes = 256 * kibibyte;

Error damaged(const ByteSource& chunk, std::string_view why) {
    return {ErrorKind::damaged, "{} is damaged: {}", chunk.label(), why};
}

Error wrong_checksum(const ByteSource& chunk, std::string_view why) {
    return {ErrorKind::damaged, refusal("wrong-checksum", "{} is damaged: {}", chunk.label(), why)};
}

template <typename Take>
void for_each_block(const ByteSource& source, std::int64_t length, Take take) {
    for (std::int64_t at = 0; at < length; at += block_bytes) take(source.read(at, std::min(block_bytes, length - at)));
}

std::uint32_t trailer_of(const ByteSource& source) {
    return load<std::uint32_t>(source.read(source.size() - checksum_bytes, checksum_bytes).data());
}

/// HDF5 sums big-endian pairs of bytes, modulo 65535 but with 65535 in place of a zero that comes from a non-zero sum.
std::uint32_t fletcher32(const ByteSource& source, std::int64_t length) {
    std::uint64_t low = 0;
    std::uint64_t high = 0;
    const auto fold = [](std::uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % 0xffff + 1; };
    for_each_block(source, length, [&](std::string block) {
        if (block.size() % 2 == 1) block += '\0';
        for (std::size_t i = 0; i < block.size(); i += 2) {
            low += __builtin_bswap16(load<std::uint16_t>(block.data() + i));
            high += low;
        }
        low = fold(low);
        high = fold(high);
    });
    return static_cast<std::uint32_t>(high << 16 | low);
}

SharedSource without_fletcher32(const SharedSource& source) {
    const std::int64_t length = source->size() - checksum_bytes;
    if (length < 0 || fletcher32(*source, length) != trailer_of(*source)) {
        throw wrong_checksum(*source, "it fails its Fletcher-32 checksum");
    }
    return range_source({source, 0, length}, source->name(), source->label());
}

SharedSource inflated_at_once(const ByteSource& source, std::int64_t size) {
    const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> decoder(
        libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
    if (!decoder) throw std::bad_alloc();
    const std::string input = source.read_all(2 * small_chunk_bytes);
    std::string output(static_cast<std::size_t>(size), '\0');
    if (libdeflate_zlib_decompress(decoder.get(), input.data(), input.size(), output.data(), output.size(), nullptr) !=
        LIBDEFLATE_SUCCESS) {
        throw wrong_checksum(source, "its gzip data does not decode, or fails its checksum");
    }
    return memory_source(std::move(output), source.name(), source.label());
}

/// The checksum costs a pass of its own, since readers may want any part of the stream and must not get wrong bytes.
SharedSource inflated_as_stream(const SharedSource& source, std::int64_t size) {
    constexpr std::int64_t header_bytes = 2;
    if (source->size() < header_bytes + checksum_bytes) throw damaged(*source, "its gzip data is cut short");
    SharedSource stream = deflate_source({source, header_bytes, source->size() - header_bytes}, size);
    std::uint32_t adler = 1;
    for_each_block(*stream, size,
                   [&](const std::string& block) { adler = libdeflate_adler32(adler, block.data(), block.size()); });
    if (adler != __builtin_bswap32(trailer_of(*source))) {
        throw wrong_checksum(*source, "its gzip data fails its checksum");
    }
    return stream;
}

/// Shuffled data has the first byte of every element, then the second, and so on. Bytes left over stay at the end.
class Unshuffled final : public ByteSource {
public:
    Unshuffled(SharedSource planes, std::int64_t width)
        : ByteSource(planes->name(), planes->label()), planes_(std::move(planes)), width_(width) {}

    [[nodiscard]] std::int64_t size() const override { return planes_->size(); }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        const std::int64_t count = size() / width_;
        const std::int64_t end = std::clamp(count * width_, offset, offset + std::ssize(into));
        planes_->read(end, into.subspan(end - offset));
        std::vector<std::byte> bytes;
        // From the last plane to the first, so that each gets a decoder of its own in a compressed stream.
        for (std::int64_t plane = width_; plane-- > 0 && end > offset;) {
            const std::int64_t first = divide_up(offset - plane, width_);
            bytes.resize(divide_up(end - plane, width_) - first);
            planes_->read(plane * count + first, bytes);
            std::int64_t at = first * width_ + plane - offset;
            for (const std::byte byte : bytes) {
                into[at] = byte;
                at += width_;
            }
        }
    }

    SharedSource planes_;
    std::int64_t width_;
};

}  // namespace

SharedSource unfiltered(SharedSource stored, std::span<const Filter> filters, std::int64_t size) {
    for (; !filters.empty(); filters = filters.first(filters.size() - 1)) {
        const Filter& last = filters.back();
        if (last.kind == Filter::Kind::fletcher32) {
            stored = without_fletcher32(stored);
        } else if (last.kind == Filter::Kind::shuffle) {
            stored = std::make_shared<Unshuffled>(std::move(stored), last.width);
        } else {
            const std::int64_t checksums = std::ranges::count(filters, Filter::Kind::fletcher32, &Filter::kind);
            const std::int64_t inflated = size + checksums * checksum_bytes;
            stored =
                size <= small_chunk_bytes ? inflated_at_once(*stored, inflated) : inflated_as_stream(stored, inflated);
        }
    }
    if (stored->size() != size) throw damaged(*stored, fmt::format("it has {} bytes, not {}", stored->size(), size));
    return stored;
}

}  // namespace shardwright::hdf5
