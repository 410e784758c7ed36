#include "core/ranks/message.h"

#include <array>
#include <bit>
#include <optional>
#include <unordered_map>

#include "core/base/checked.h"
#include "core/base/little_endian.h"
#include "core/checkpoint/value_graph.h"
#include "core/checkpoint/value_walk.h"
#include "core/storage/crc32.h"

namespace shardwright::training::detail {
namespace {

using Id = ValueGraph::Id;

constexpr std::array object_parts{ObjectPart::callable, ObjectPart::arguments, ObjectPart::keywords,
                                  ObjectPart::appended, ObjectPart::assigned,  ObjectPart::state};

/// A value travels as a table of these, which refer to each other by position. The root is the first.
struct Row {
    ValueKind kind;
    std::int64_t number;
    std::string_view bytes;
    Dims children;
};

bool is_string(ValueKind kind) {
    return kind == ValueKind::big_integer || kind == ValueKind::text || kind == ValueKind::bytes ||
           kind == ValueKind::byte_array;
}

std::int64_t number_of(ValueRef value) {
    switch (value.kind()) {
        case ValueKind::boolean: return value.as_boolean() ? 1 : 0;
        case ValueKind::integer: return value.as_integer();
        case ValueKind::real: return std::bit_cast<std::int64_t>(value.as_real());
        case ValueKind::object: return value.is_instance() ? 1 : 0;
        default: return 0;
    }
}

std::string bytes_of(ValueRef value) {
    if (is_string(value.kind())) return std::string(value.as_string());
    std::string bytes;
    if (!value.is(ValueKind::blob)) return bytes;
    stream_checked(value.as_blob(), [&](std::span<const std::byte> block) {
        bytes.append(reinterpret_cast<const char*>(block.data()), block.size());
    });
    return bytes;
}

/// An object's are its parts, and then the plain value that it stands for.
std::vector<ValueRef> children_of(ValueRef value) {
    std::vector<ValueRef> children;
    if (value.is(ValueKind::object)) {
        for (const ObjectPart part : object_parts) children.push_back(value.part(part));
        children.push_back(value.plain() == value ? ValueRef() : value.plain());
    } else if (value.kind() >= ValueKind::tuple) {
        for (std::size_t i = 0; i < value.size(); ++i) {
            if (value.is(ValueKind::dict)) children.push_back(value.key(i));
            children.push_back(value[i]);
        }
    }
    return children;
}

/// Everything but a tuple exists before its members do, since they may refer to it.
class GraphBuilder {
public:
    explicit GraphBuilder(std::vector<Row> rows) : rows_(std::move(rows)), ids_(rows_.size()) {}

    Value build() {
        const auto blobs = std::make_shared<std::unordered_map<Id, ByteRange>>();
        graph_->set_blob_locator([blobs](ValueRef descriptor) { return blobs->at(descriptor.id()); });
        for (std::size_t i = 0; i < rows_.size(); ++i) {
            const Row& row = rows_[i];
            if (row.kind <= ValueKind::tuple) continue;
            const std::vector<Id> children = ids_of(row.children, 0);
            if (row.kind == ValueKind::object) {
                for (std::size_t part = 0; part < object_parts.size(); ++part) {
                    graph_->set_part(id_of(i), object_parts[part], children[part]);
                }
                graph_->set_plain(id_of(i), children.back());
            } else {
                graph_->extend(id_of(i), children);
            }
            if (row.kind == ValueKind::blob) {
                (*blobs)[children.front()] = ByteRange::all_of(memory_source(std::string(row.bytes), "", "a value"));
            }
        }
        return Value(graph_->at(id_of(0)));
    }

private:
    Id id_of(std::size_t row, std::size_t depth = 0) {
        std::optional<Id>& id = ids_[row];
        if (!id) id = add(rows_[row], depth);
        return *id;
    }

    std::vector<Id> ids_of(const Dims& rows, std::size_t depth) {
        if (depth > max_nesting) throw Error(ErrorKind::unsupported, "it is nested more than {} deep", max_nesting);
        std::vector<Id> ids;
        ids.reserve(rows.size());
        for (const std::int64_t row : rows) ids.push_back(id_of(row, depth));
        return ids;
    }

    Id add(const Row& row, std::size_t depth) {
        if (is_string(row.kind)) return graph_->add_string(row.kind, row.bytes);
        switch (row.kind) {
            case ValueKind::absent: return ValueGraph::absent_id;
            case ValueKind::none: return ValueGraph::none_id;
            case ValueKind::boolean: return row.number != 0 ? ValueGraph::true_id : ValueGraph::false_id;
            case ValueKind::integer: return graph_->add_integer(row.number);
            case ValueKind::real: return graph_->add_real(std::bit_cast<double>(row.number));
            case ValueKind::tuple: return graph_->add_parent(row.kind, ids_of(row.children, depth + 1));
            case ValueKind::object:
                return graph_->add_object(ValueGraph::absent_id, ValueGraph::absent_id, row.number != 0);
            default: return graph_->add_parent(row.kind, {});
        }
    }

    std::shared_ptr<ValueGraph> graph_ = std::make_shared<ValueGraph>();
    std::vector<Row> rows_;
    std::vector<std::optional<Id>> ids_;
};

}  // namespace

Packer& Packer::number(std::int64_t value) {
    append(bytes_, value);
    return *this;
}

Packer& Packer::text(std::string_view value) {
    count(value.size());
    bytes_ += value;
    return *this;
}

Packer& Packer::dims(const Dims& values) {
    count(values.size());
    for (const std::int64_t value : values) number(value);
    return *this;
}

Packer& Packer::value(ValueRef root) {
    std::vector<ValueRef> queue{root};
    std::unordered_map<ValueRef, std::int64_t, ValueIdentity> positions{{root, 0}};
    Packer table;
    for (std::size_t i = 0; i < queue.size(); ++i) {
        const ValueRef current = queue[i];
        Dims children;
        for (const ValueRef child : children_of(current)) {
            const auto [position, is_new] = positions.try_emplace(child, std::ssize(queue));
            if (is_new) queue.push_back(child);
            children.push_back(position->second);
        }
        table.number(static_cast<std::int64_t>(current.kind())).number(number_of(current));
        table.text(bytes_of(current)).dims(children);
    }
    return text(table.finish());
}

std::string_view Unpacker::take(std::int64_t length) {
    if (!fits(0, length, std::ssize(rest_))) {
        throw Error(ErrorKind::io, "a message between ranks is cut short. Do all ranks run the same program?");
    }
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
}

std::int64_t Unpacker::number() {
    return load<std::int64_t>(take(sizeof(std::int64_t)).data());
}

std::string_view Unpacker::text() {
    return take(number());
}

Dims Unpacker::dims() {
    Dims values(count());
    for (std::int64_t& value : values) value = number();
    return values;
}

Value Unpacker::value() {
    std::vector<Row> rows;
    for (Unpacker table(text()); table.has_more();) {
        rows.push_back({static_cast<ValueKind>(table.number()), table.number(), table.text(), table.dims()});
    }
    return GraphBuilder(std::move(rows)).build();
}

}  // namespace shardwright::training::detail
