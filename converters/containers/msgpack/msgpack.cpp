#include "converters/containers/msgpack/msgpack.h"

#include <algorithm>
#include <array>
#include <bit>

#include "converters/containers/big_integer.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::msgpack {
namespace {

using Id = ValueGraph::Id;

constexpr std::int64_t read_ahead_bytes = kibibyte;
constexpr std::int64_t max_text_bytes = 256 * mebibyte;
constexpr std::size_t max_values = std::size_t{1} << 26;

/// The first byte of a value. Each starts a family that runs up to the next. In the "fix" families the byte holds the
/// value or its length. In the others, each further member has a field twice as wide.
enum Tag : std::uint8_t {
    positive_fixint = 0x00,
    fixmap = 0x80,
    fixarray = 0x90,
    fixstr = 0xa0,
    nil = 0xc0,
    never_used = 0xc1,
    boolean = 0xc2,
    bin8 = 0xc4,
    ext8 = 0xc7,
    float32 = 0xca,
    float64 = 0xcb,
    uint8 = 0xcc,
    int8 = 0xd0,
    fixext1 = 0xd4,
    str8 = 0xd9,
    array16 = 0xdc,
    map16 = 0xde,
    negative_fixint = 0xe0,
};

Tag family_of(int tag) {
    static constexpr std::array families{
        positive_fixint, fixmap,  fixarray, fixstr, nil,     never_used, boolean, bin8,  ext8,
        float32,         float64, uint8,    int8,   fixext1, str8,       array16, map16, negative_fixint};
    return *std::prev(std::ranges::upper_bound(families, tag, {}, [](Tag family) { return int{family}; }));
}

/// The elements of the tuple that describes a blob.
enum BlobField : std::uint8_t { type_field, offset_field, length_field };

class Parser {
public:
    explicit Parser(const ByteRange& message)
        : source_(message.source), position_(message.offset), end_(message.offset + message.length) {
        graph_->set_blob_locator([source = source_](ValueRef blob) {
            return ByteRange{source, blob[offset_field].as_integer(), blob[length_field].as_integer()};
        });
    }

    Value parse() && {
        const Id root = value(0);
        if (position_ != end_) {
            throw Error(ErrorKind::damaged, "not valid msgpack: {} bytes follow the value that ends at byte {}",
                        end_ - position_, position_);
        }
        return Value(graph_->at(root));
    }

private:
    Id value(std::size_t depth) {
        if (depth > max_nesting) throw Error(ErrorKind::unsupported, "it is nested too deeply");
        if (++values_ > max_values) throw Error(ErrorKind::unsupported, "it holds too many values");
        const auto tag = static_cast<int>(field(1));
        const Tag family = family_of(tag);
        const int member = tag - family;
        switch (family) {
            case positive_fixint: return graph_->add_integer(tag);
            case negative_fixint: return graph_->add_integer(tag - 256);
            case nil: return ValueGraph::none_id;
            case boolean: return member == 1 ? ValueGraph::true_id : ValueGraph::false_id;
            case uint8: return add_unsigned_integer(*graph_, field(1 << member));
            case int8: return graph_->add_integer(signed_field(1 << member));
            case float32: return graph_->add_real(std::bit_cast<float>(static_cast<std::uint32_t>(field(4))));
            case float64: return graph_->add_real(std::bit_cast<double>(field(8)));
            case fixstr: return text(member);
            case str8: return text(length(1 << member));
            case fixarray: return container(ValueKind::list, member, depth);
            case array16: return container(ValueKind::list, length(2 << member), depth);
            case fixmap: return container(ValueKind::dict, std::int64_t{2} * member, depth);
            case map16: return container(ValueKind::dict, 2 * length(2 << member), depth);
            case bin8: return blob(ValueGraph::none_id, length(1 << member));
            case fixext1: return extension(1 << member);
            case ext8: return extension(length(1 << member));
            case never_used: break;
        }
        throw Error(ErrorKind::damaged, "not valid msgpack: byte {} is {:#04x}", position_ - 1, tag);
    }

    Id container(ValueKind kind, std::int64_t count, std::size_t depth) {
        std::vector<Id> children;
        while (std::ssize(children) < count) children.push_back(value(depth + 1));
        return graph_->add_parent(kind, children);
    }

    Id text(std::int64_t count) {
        require(count);
        if (count > max_text_bytes) throw Error(ErrorKind::unsupported, "it holds a text of {}", format_bytes(count));
        return graph_->add_string(ValueKind::text, take(count));
    }

    Id extension(std::int64_t count) { return blob(graph_->add_integer(signed_field(1)), count); }

    Id blob(Id type, std::int64_t count) {
        require(count);
        const std::array fields{type, graph_->add_integer(position_), graph_->add_integer(count)};
        position_ += count;
        return graph_->add_parent(ValueKind::blob, std::array{graph_->add_parent(ValueKind::tuple, fields)});
    }

    /// A big-endian number.
    std::uint64_t field(int width) {
        std::uint64_t number = 0;
        for (const char byte : take(width)) number = number << 8 | static_cast<unsigned char>(byte);
        return number;
    }

    std::int64_t length(int width) { return static_cast<std::int64_t>(field(width)); }

    std::int64_t signed_field(int width) {
        const int unused_bits = 64 - 8 * width;
        return static_cast<std::int64_t>(field(width) << unused_bits) >> unused_bits;
    }

    std::string_view take(std::int64_t count) {
        require(count);
        if (!fits(position_ - window_begin_, count, std::ssize(window_))) {
            window_begin_ = position_;
            window_ = source_->read(position_, std::max(count, std::min(read_ahead_bytes, end_ - position_)));
        }
        position_ += count;
        return std::string_view(window_).substr(position_ - count - window_begin_, count);
    }

    void require(std::int64_t count) const {
        if (fits(position_, count, end_)) return;
        throw Error(ErrorKind::damaged,
                    "it is truncated: {} bytes are needed at byte {}, but it ends at {}. Was the save or the copy "
                    "interrupted?",
                    count, position_, end_);
    }

    std::shared_ptr<ValueGraph> graph_ = std::make_shared<ValueGraph>();
    SharedSource source_;
    std::int64_t position_;
    std::int64_t end_;
    std::string window_;
    std::int64_t window_begin_ = 0;
    std::size_t values_ = 0;
};

}  // namespace

Value parse(const ByteRange& message) {
    message.source->require(message.offset, message.length);
    return in_context(message.source->label(), [&] { return Parser(message).parse(); });
}

std::optional<int> extension_type(ValueRef blob) {
    const ValueRef type = blob[0][type_field];
    return type.is(ValueKind::none) ? std::nullopt : std::optional(static_cast<int>(type.as_integer()));
}

bool starts_like_map(const ByteSource& file) {
    const std::string head = file.head(300);
    const auto byte_at = [&](std::size_t at) { return at < head.size() ? static_cast<unsigned char>(head[at]) : 0; };
    const Tag map = family_of(byte_at(0));
    if ((map != fixmap && map != map16) || byte_at(0) == fixmap) return false;
    const std::size_t key = map == fixmap ? 1 : 1 + (2 << (byte_at(0) - map16));
    const bool is_short = family_of(byte_at(key)) == fixstr;
    if (!is_short && byte_at(key) != str8) return false;
    const std::size_t begin = key + (is_short ? 1 : 2);
    const std::size_t count = is_short ? byte_at(key) - fixstr : byte_at(key + 1);
    if (count == 0 || begin + count > head.size()) return false;
    return printable(head.substr(begin, count)) == head.substr(begin, count);
}

}  // namespace shardwright::msgpack
