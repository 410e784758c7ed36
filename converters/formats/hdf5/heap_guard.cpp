#include "converters/formats/hdf5/heap_guard.h"

#include <algorithm>
#include <array>
#include <bit>

#include "converters/formats/hdf5/containers.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"

namespace shardwright::hdf5 {
namespace {

constexpr std::string_view heap_start = "GCOL\1";
/// Of a heap, and of each object in it. Both have their size in the second half.
constexpr std::int64_t header_bytes = 16;
constexpr std::int64_t object_alignment = 8;

/// Bob Jenkins's lookup3, with which HDF5 checks its metadata. `bytes` must not be empty.
std::uint32_t lookup3(std::string_view bytes) {
    std::array<std::uint32_t, 3> state{};
    state.fill(0xdeadbeef + static_cast<std::uint32_t>(bytes.size()));
    const auto word = [&](std::size_t number) -> std::uint32_t& { return state[number % state.size()]; };
    while (true) {
        std::array<std::uint32_t, 3> block{};
        bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(block.data()), sizeof block));
        std::ranges::transform(state, block, state.begin(), std::plus());
        if (bytes.empty()) break;
        for (std::size_t i = 0; const int bits : {4, 6, 8, 16, 19, 4}) {
            word(i) = (word(i) - word(i + 2)) ^ std::rotl(word(i + 2), bits);
            word(i + 2) += word(i + 1);
            ++i;
        }
    }
    for (std::size_t i = 1; const int bits : {14, 11, 25, 16, 4, 14, 24}) {
        word(i + 1) = (word(i + 1) ^ word(i)) - std::rotl(word(i), bits);
        ++i;
    }
    return state.back();
}

/// A mapping has the version 0, a count and at its end a checksum, and no string starts with a zero. A sequence of
/// numbers may pass for one, but those are never read.
bool is_unsound_mapping(std::string_view object) {
    constexpr std::size_t least_bytes = 9;
    if (object.size() < least_bytes || object.front() != '\0') return false;
    const std::string_view content = object.substr(0, object.size() - sizeof(std::uint32_t));
    return lookup3(content) != load<std::uint32_t>(object.data() + content.size());
}

std::size_t size_width_of(const ByteSource& file) {
    const std::string superblock = file.read(find_superblock(file).value_or(0), 16);
    const auto width = static_cast<unsigned char>(superblock[superblock[8] < 2 ? 14 : 10]);
    return std::min<std::size_t>(width, sizeof(std::int64_t));
}

}  // namespace

void HeapGuard::screen(const ByteSource& file, std::int64_t offset, std::span<std::byte> bytes) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (text.starts_with(heap_start)) check_heap(file, offset);
    const auto end = unsound_mappings_.lower_bound(offset + std::ssize(bytes));
    for (auto place = unsound_mappings_.lower_bound(offset); place != end; ++place) {
        bytes[*place - offset] = std::byte{0xff};
    }
}

void HeapGuard::check_heap(const ByteSource& file, std::int64_t offset) {
    if (size_width_ == 0) size_width_ = size_width_of(file);
    const auto size_in = [&](const char* header) {
        std::int64_t size = 0;
        std::memcpy(&size, header + header_bytes / 2, size_width_);
        return size;
    };
    const auto damaged = [&](std::int64_t at) {
        return Error(ErrorKind::damaged, "{} is damaged: its heap of strings and mappings has a wrong size at byte {}",
                     file.label(), offset + at);
    };
    const std::int64_t size = size_in(file.read(offset, header_bytes).data());
    if (size < header_bytes) throw damaged(0);
    const std::string heap = file.read(offset, size);
    for (std::int64_t at = header_bytes; at + header_bytes <= size;) {
        const std::int64_t length = size_in(&heap[at]);
        // Object 0 is the free space, whose size includes its header.
        if (load<std::uint16_t>(&heap[at]) == 0) {
            if (length < header_bytes || length > size) throw damaged(at);
            at += length;
            continue;
        }
        if (!fits(at + header_bytes, length, size)) throw damaged(at);
        at += header_bytes;
        if (is_unsound_mapping(std::string_view(heap).substr(at, length))) unsound_mappings_.insert(offset + at);
        at += round_up(length, object_alignment);
    }
}

}  // namespace shardwright::hdf5
