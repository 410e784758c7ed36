#include "converters/containers/zip/layout.h"

#include <algorithm>

#include "converters/containers/zip/signatures.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"

namespace shardwright::zip {
namespace {

constexpr std::uint16_t version_for_zip64 = 45;
constexpr std::uint16_t utf8_names = 0x0800;
constexpr std::uint16_t first_of_1980 = 0x21;
constexpr std::uint16_t padding_extra_id = 0x4246;  // "FB", as torch marks its padding.
constexpr std::int64_t extra_header_size = 4;

void append16(std::string& to, std::uint64_t value) {
    append(to, static_cast<std::uint16_t>(std::min<std::uint64_t>(value, 0xffff)));
}

void append32(std::string& to, std::int64_t value) {
    append(to, static_cast<std::uint32_t>(std::min<std::int64_t>(value, see_zip64)));
}

/// The zip64 extra field with those of `values` that do not fit in 32 bits, or "" if all do.
std::string zip64_extra(std::initializer_list<std::int64_t> values) {
    std::string content;
    for (const std::int64_t value : values) {
        if (value >= see_zip64) append(content, value);
    }
    if (content.empty()) return "";
    std::string extra;
    append(extra, zip64_extra_id);
    append16(extra, content.size());
    return extra + content;
}

/// The fields that the local and the central header have in common.
void append_description(std::string& to, std::uint32_t crc, std::int64_t size, std::size_t name_size,
                        std::size_t extra_size) {
    append(to, version_for_zip64);
    append(to, utf8_names);
    append16(to, 0);  // stored
    append16(to, 0);  // midnight
    append(to, first_of_1980);
    append(to, crc);
    append32(to, size);
    append32(to, size);
    append16(to, name_size);
    append16(to, extra_size);
}

void append_end_records(std::string& to, std::size_t records, std::int64_t offset) {
    const std::int64_t size = std::ssize(to);
    to += end64_signature;
    append<std::int64_t>(to, end64_size - 12);
    append(to, version_for_zip64);
    append(to, version_for_zip64);
    append<std::uint64_t>(to, 0);  // two disk numbers
    append<std::uint64_t>(to, records);
    append<std::uint64_t>(to, records);
    append(to, size);
    append(to, offset);

    to += locator64_signature;
    append32(to, 0);  // disk number
    append(to, offset + size);
    append32(to, 1);  // number of disks

    to += end_signature;
    append32(to, 0);  // two disk numbers
    append16(to, records);
    append16(to, records);
    append32(to, size);
    append32(to, offset);
    append16(to, 0);  // no comment
}

}  // namespace

std::size_t Layout::add(std::string name, std::int64_t size) {
    const std::int64_t header =
        local_size + std::ssize(name) + std::ssize(zip64_extra({size, size})) + extra_header_size;
    const std::int64_t content_offset = round_up(checked_add(end_, header), alignment);
    records_.push_back({std::move(name), size, end_, content_offset});
    end_ = checked_add(content_offset, size);
    return records_.size() - 1;
}

std::int64_t Layout::size() const {
    return checked_add(end_, std::ssize(directory(std::vector<std::uint32_t>(records_.size()))));
}

std::string Layout::header(std::size_t record, std::uint32_t crc) const {
    const auto& [name, size, header_offset, content_offset] = records_[record];
    const auto length = static_cast<std::size_t>(content_offset - header_offset);
    std::string bytes(local_signature);
    append_description(bytes, crc, size, name.size(), length - local_size - name.size());
    bytes += name + zip64_extra({size, size});
    const std::size_t padding = length - bytes.size() - extra_header_size;
    append(bytes, padding_extra_id);
    append16(bytes, padding);
    return bytes.append(padding, 'Z');
}

std::string Layout::directory(std::span<const std::uint32_t> crcs) const {
    std::string bytes;
    for (std::size_t i = 0; i < records_.size(); ++i) {
        const Record& record = records_[i];
        const std::string extra = zip64_extra({record.size, record.size, record.header_offset});
        bytes += central_signature;
        append(bytes, version_for_zip64);
        append_description(bytes, crcs[i], record.size, record.name.size(), extra.size());
        bytes.append(10, '\0');  // comment length, disk number, attributes
        append32(bytes, record.header_offset);
        bytes += record.name + extra;
    }
    append_end_records(bytes, records_.size(), end_);
    return bytes;
}

}  // namespace shardwright::zip
