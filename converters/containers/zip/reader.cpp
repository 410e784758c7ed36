#include "converters/containers/zip/reader.h"

#include <algorithm>

#include "converters/containers/compressed.h"
#include "converters/containers/zip/signatures.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"
#include "core/base/units.h"
#include "core/storage/crc32.h"

namespace shardwright::zip {
namespace {

constexpr std::int64_t edge_bytes = kibibyte;
constexpr std::int64_t max_comment_bytes = 0xffff;
constexpr std::int64_t max_directory_bytes = gibibyte;

Error malformed(std::string_view what) {
    return {ErrorKind::damaged, "its zip archive is damaged: {}", what};
}

template <typename T>
T field(std::string_view bytes, std::int64_t offset) {
    if (!fits(offset, sizeof(T), std::ssize(bytes))) throw malformed("a header is cut short");
    return load<T>(bytes.data() + offset);
}

/// The extra field holds only those of the three values that did not fit, in this order.
void apply_zip64(Record& record, std::string_view extra) {
    while (extra.size() >= 4) {
        const std::string_view content = extra.substr(4, field<std::uint16_t>(extra, 2));
        if (field<std::uint16_t>(extra, 0) == zip64_extra_id) {
            std::int64_t at = 0;
            for (std::int64_t* value : {&record.size, &record.stored_size, &record.header_offset}) {
                if (*value != see_zip64) continue;
                *value = field<std::int64_t>(content, at);
                at += 8;
            }
        }
        extra.remove_prefix(4 + content.size());
    }
}

}  // namespace

struct Reader::Directory {
    std::int64_t records;
    std::int64_t size;
    std::int64_t offset;
};

Reader::Reader(ByteRange archive) : archive_(std::move(archive)) {
    archive_.source->require(archive_.offset, archive_.length);
    const std::int64_t edge = std::min(edge_bytes, archive_.length);
    head_ = archive_.source->read(archive_.offset, edge);
    tail_ = archive_.source->read(archive_.offset + archive_.length - edge, edge);

    const Directory directory = find_directory();
    if (directory.size > max_directory_bytes) throw malformed("the central directory exceeds 1 GiB");
    const std::string bytes = read_at(directory.offset, directory.size);
    std::string_view rest = bytes;
    for (std::int64_t i = 0; i < directory.records; ++i) {
        if (!rest.starts_with(central_signature)) throw malformed("the central directory has a bad entry");
        const std::size_t name_size = field<std::uint16_t>(rest, 28);
        const std::size_t extra_size = field<std::uint16_t>(rest, 30);
        const std::size_t entry_size = central_size + name_size + extra_size + field<std::uint16_t>(rest, 32);
        if (entry_size > rest.size()) throw malformed("the central directory is cut short");
        Record record{.method = field<std::uint16_t>(rest, 10),
                      .flags = field<std::uint16_t>(rest, 8),
                      .crc = field<std::uint32_t>(rest, 16),
                      .stored_size = field<std::uint32_t>(rest, 20),
                      .size = field<std::uint32_t>(rest, 24),
                      .header_offset = field<std::uint32_t>(rest, 42)};
        apply_zip64(record, rest.substr(central_size + name_size, extra_size));
        if (record.size < 0 || !fits(record.header_offset, record.stored_size, archive_.length)) {
            throw malformed("a record lies outside it");
        }
        if (!records_.emplace(rest.substr(central_size, name_size), record).second) {
            throw malformed("two records have one name");
        }
        rest.remove_prefix(entry_size);
    }
}

std::string Reader::read_at(std::int64_t offset, std::int64_t length) const {
    if (!fits(offset, length, archive_.length)) throw malformed("it points beyond its end");
    const auto count = static_cast<std::size_t>(length);
    const std::int64_t tail_begin = archive_.length - std::ssize(tail_);
    if (offset + length <= std::ssize(head_)) return head_.substr(static_cast<std::size_t>(offset), count);
    if (offset >= tail_begin) return tail_.substr(static_cast<std::size_t>(offset - tail_begin), count);
    return archive_.source->read(archive_.offset + offset, length);
}

Reader::Directory Reader::find_directory() const {
    for (const std::int64_t reach : {edge_bytes, end_size + max_comment_bytes}) {
        const std::int64_t begin = std::max<std::int64_t>(archive_.length - reach, 0);
        const std::string window = read_at(begin, archive_.length - begin);
        if (std::ssize(window) < end_size) break;
        const std::size_t at = window.rfind(end_signature, window.size() - end_size);
        if (at == std::string::npos) continue;

        const std::int64_t locator_offset = begin + static_cast<std::int64_t>(at) - locator64_size;
        const std::string locator = locator_offset >= 0 ? read_at(locator_offset, locator64_size) : "";
        if (!locator.starts_with(locator64_signature)) {
            const std::string_view end = std::string_view(window).substr(at);
            return {field<std::uint16_t>(end, 10), field<std::uint32_t>(end, 12), field<std::uint32_t>(end, 16)};
        }
        const std::string end = read_at(field<std::int64_t>(locator, 8), end64_size);
        if (!end.starts_with(end64_signature)) throw malformed("the zip64 end record is missing");
        return {field<std::int64_t>(end, 32), field<std::int64_t>(end, 40), field<std::int64_t>(end, 48)};
    }
    throw Error(ErrorKind::damaged,
                "its zip archive is truncated: there is no central directory at the end. Was the save or the copy "
                "interrupted?");
}

const Record* Reader::find(std::string_view name) const {
    const auto found = records_.find(name);
    return found != records_.end() ? &found->second : nullptr;
}

ByteRange Reader::locate(const Record& record) const {
    constexpr std::uint16_t stored = 0;
    constexpr std::uint16_t deflated = 8;
    if ((record.flags & 1) != 0) throw Error(ErrorKind::unsupported, "its zip archive is encrypted");
    const std::string header = read_at(record.header_offset, local_size);
    if (!header.starts_with(local_signature)) throw malformed("a record has no header");
    const std::int64_t begin =
        record.header_offset + local_size + field<std::uint16_t>(header, 26) + field<std::uint16_t>(header, 28);
    if (!fits(begin, record.stored_size, archive_.length)) throw malformed("a record lies outside it");

    ByteRange content{archive_.source, archive_.offset + begin, record.stored_size, record.crc};
    if (record.method == deflated) return {deflate_source(content, record.size), 0, record.size, record.crc};
    if (record.method != stored) {
        throw Error(ErrorKind::unsupported,
                    "its zip archive uses compression method {}; only stored and deflated "
                    "records can be read",
                    record.method);
    }
    if (record.size != record.stored_size) throw malformed("a stored record has two sizes");
    return content;
}

std::string Reader::read(const Record& record, std::int64_t limit) const {
    if (record.size > limit) {
        throw Error(ErrorKind::unsupported, "a record has {}, and the limit for its kind is {}",
                    format_bytes(record.size), format_bytes(limit));
    }
    const ByteRange range = locate(record);
    std::string content = range.source == archive_.source ? read_at(range.offset - archive_.offset, range.length)
                                                          : range.source->read(range.offset, range.length);
    if (const std::uint32_t crc = crc_of(content); record.crc != 0 && crc != record.crc) throw crc_mismatch(range, crc);
    return content;
}

}  // namespace shardwright::zip
