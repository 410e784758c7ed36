#include "converters/containers/ocdbt/encoding.h"

#include "converters/containers/compressed.h"
#include "converters/containers/crc32c.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"
#include "core/base/units.h"

namespace shardwright::ocdbt {
namespace {

/// Orbax allows a node 100 MB.
constexpr std::int64_t max_node_bytes = 128 * mebibyte;
/// A row can take as little as a byte here, and takes a hundred once it is read.
constexpr std::int64_t max_rows = 1 << 22;

enum Compression : std::uint8_t { none, zstd };

}  // namespace

std::string read_body(const ByteRange& place, std::string_view magic) {
    place.source->require(place.offset, place.length);
    const std::string& label = place.source->label();
    const std::string envelope = range_source(place, "", label)->read_all(max_node_bytes);
    BodyReader start(envelope);
    if (start.bytes(std::ssize(magic)) != magic) {
        throw Error(ErrorKind::damaged, "there is no OCDBT index at byte {}", place.offset);
    }
    if (const auto length = load<std::uint64_t>(start.bytes(8).data()); length != envelope.size()) {
        throw Error(ErrorKind::damaged, "the index at byte {} is truncated or damaged: it has {} of {} bytes",
                    place.offset, envelope.size(), length);
    }
    const std::string_view content = without_crc32c(envelope, fmt::format("the index at byte {}", place.offset));

    BodyReader header(content);
    header.bytes(start.position());
    if (const std::int64_t version = header.number(); version != 0) {
        throw Error(ErrorKind::unsupported, "OCDBT version {} is not supported", version);
    }
    const std::int64_t compression = header.number();
    std::string body(content.substr(header.position()));
    if (compression == none) return body;
    if (compression != zstd) throw Error(ErrorKind::unsupported, "OCDBT compression {} is not supported", compression);
    return unsized_zstd_source(ByteRange::all_of(memory_source(std::move(body), "", label)))->read_all(max_node_bytes);
}

void BodyReader::expect_end() const {
    if (position_ == std::ssize(body_)) return;
    throw Error(ErrorKind::damaged, "the index has {} bytes after its last field", std::ssize(body_) - position_);
}

std::string_view BodyReader::bytes(std::int64_t count) {
    if (!fits(position_, count, std::ssize(body_))) throw Error(ErrorKind::damaged, "the index is truncated");
    position_ += count;
    return body_.substr(position_ - count, count);
}

std::int64_t BodyReader::number() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        const auto next = static_cast<std::uint64_t>(byte());
        if (shift == 63 && next > 1) break;
        value |= (next & 0x7f) << shift;
        if (next < 0x80) return static_cast<std::int64_t>(value);
    }
    throw Error(ErrorKind::damaged, "the index has a number of more than 64 bits");
}

Column BodyReader::column(std::int64_t count) {
    if (!fits(position_, count, std::ssize(body_))) throw Error(ErrorKind::damaged, "the index is truncated");
    if (count > max_rows) {
        throw Error(ErrorKind::unsupported, "a table in the index has {} rows, and the limit is {}", count, max_rows);
    }
    Column numbers(count);
    for (std::int64_t& value : numbers) value = number();
    return numbers;
}

BodyReader::StringLengths BodyReader::string_lengths(std::int64_t count) {
    if (count == 0) return {};
    Column shared = column(count < 0 ? count : count - 1);
    shared.insert(shared.begin(), 0);
    return {std::move(shared), column(count)};
}

std::vector<std::string> BodyReader::strings(const StringLengths& lengths, const std::string& prefix) {
    std::vector<std::string> all;
    std::string latest;
    std::int64_t total = 0;
    for (std::size_t i = 0; i < lengths.own.size(); ++i) {
        if (!fits(0, lengths.shared[i], std::ssize(latest))) {
            throw Error(ErrorKind::damaged, "a name in the index shares more than the one before it has");
        }
        latest.resize(lengths.shared[i]);
        latest += bytes(lengths.own[i]);
        all.push_back(prefix + latest);
        total += std::ssize(all.back());
        if (total > 4 * max_node_bytes) throw Error(ErrorKind::unsupported, "the names in the index are too long");
    }
    return all;
}

std::vector<DataFile> BodyReader::files(const std::string& base) {
    const std::int64_t count = number();
    const StringLengths lengths = string_lengths(count);
    const Column base_lengths = column(count);
    std::vector<DataFile> table;
    for (const std::string& path : strings(lengths, base)) {
        const std::int64_t base_length = base_lengths[table.size()];
        if (!fits(std::ssize(base), base_length, std::ssize(path))) {
            throw Error(ErrorKind::damaged, "a path in the index is shorter than its base");
        }
        table.push_back({path, path.substr(0, base.size() + base_length)});
    }
    return table;
}

}  // namespace shardwright::ocdbt
