#include "converters/formats/orbax/flax.h"

#include <algorithm>

#include "converters/containers/msgpack/msgpack.h"
#include "converters/containers/python_json.h"
#include "converters/formats/file_sets.h"
#include "core/base/checked.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/tensor_assembly.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::orbax {
namespace {

enum Extension : std::uint8_t { array_extension = 1, complex_extension, scalar_extension, tuple_extension };

bool is_extension(ValueRef value, Extension wanted) {
    return value.is(ValueKind::blob) && msgpack::extension_type(value) == wanted;
}

/// msgpack cannot hold more than 4 GiB in one piece, so a large array is flattened and cut.
bool is_cut_array(ValueRef value) {
    return static_cast<bool>(value.find("__msgpack_chunked_array__"));
}

void gather_leaves(ValueRef node, KeyPath& path, std::vector<PackedLeaf>& leaves) {
    if (path.size() > max_nesting) throw Error(ErrorKind::unsupported, "it is nested too deeply");
    const Value tuple = is_extension(node, tuple_extension) ? msgpack::parse(node.as_blob()) : Value();
    if (tuple) node = tuple;
    if (!node.has_members() || node.size() == 0 || is_cut_array(node)) {
        leaves.push_back({path, Value(node)});
        return;
    }
    for (std::size_t i = 0; i < node.size(); ++i) {
        path.push_back({member_name(node, i), !node.is(ValueKind::dict)});
        gather_leaves(node[i], path, leaves);
        path.pop_back();
    }
}

/// The payload is msgpack itself: the shape, the dtype's name and the elements.
Tensor array_in(ValueRef extension) {
    const Value fields = msgpack::parse(extension.as_blob());
    Dims shape;
    for (std::size_t axis = 0; axis < fields[0].size(); ++axis) shape.push_back(fields[0][axis].as_integer());
    const std::optional<DType> dtype = dtype_named(fields[1].as_string());
    if (!dtype) throw Error(ErrorKind::unsupported, "the dtype {} is not supported", describe(fields[1]));
    const ByteRange elements = fields[2].as_blob();
    if (elements.length != checked_byte_count(shape, width_of(*dtype))) {
        throw Error(ErrorKind::damaged, "it is {} {}, but has {} bytes", name_of(*dtype), format_shape(shape),
                    elements.length);
    }
    const Shard shard{Box::whole(shape), elements.source, unknown_rank, elements.offset, elements.length};
    return {
        {}, *dtype, shape, std::make_shared<StoredTensor>(*dtype, shape, std::vector{shard}, locate_bare_shard), {}};
}

/// The members of a list that is stored as a map with the keys "0", "1" and so on.
std::vector<ValueRef> numbered_members(ValueRef map) {
    constexpr std::size_t max_members = 8192;  // Each is searched for, and Flax cuts into parts of 1 GiB.
    if (map.size() > max_members) {
        throw Error(ErrorKind::unsupported, "it is cut into {} parts, and the limit is {}", map.size(), max_members);
    }
    std::vector<ValueRef> members;
    members.reserve(map.size());
    for (std::size_t i = 0; i < map.size(); ++i) members.push_back(required_field(map, std::to_string(i)));
    return members;
}

Tensor joined_array(ValueRef cut) {
    Dims shape;
    for (const ValueRef extent : numbered_members(required_field(cut, "shape"))) shape.push_back(extent.as_integer());
    std::vector<Tensor> parts;
    for (const ValueRef part : numbered_members(required_field(cut, "chunks"))) parts.push_back(array_in(part));
    if (parts.empty()) throw Error(ErrorKind::damaged, "it is cut into no parts");
    TensorAssembly assembly(parts.front().dtype, shape);
    std::int64_t start = 0;
    for (const Tensor& part : parts) {
        assembly.place_flat(part, Box::whole(part.shape), Box::whole(shape), start);
        start += volume(part.shape);
    }
    return std::move(assembly).finish({});
}

/// Entries are named as the index of a set of files names them, with slashes.
Checkpoint open_flax_file(const SharedSource& file) {
    Collector collector(file->label());
    for (const PackedLeaf& leaf : packed_leaves(file)) {
        collector.add_or_record_damage(leaf.path, [&] {
            if (const auto name = placeholder_name(leaf.value)) {
                throw Error(ErrorKind::damaged, "it only stands for the array '{}' of an Orbax folder", *name);
            }
            add_packed_leaf(collector, leaf.path, leaf.value);
        });
    }
    Checkpoint checkpoint = std::move(collector).finish();
    const auto name_with_slashes = [](Entry& entry) {
        entry.name.clear();
        for (const Key& key : entry.path) entry.name += (&key == entry.path.data() ? "" : "/") + key.text;
    };
    std::ranges::for_each(checkpoint.tensors, name_with_slashes);
    std::ranges::for_each(checkpoint.items, name_with_slashes);
    return checkpoint;
}

const FileFamily& flax_files() {
    static const FileFamily family{{".msgpack"}, {"flax_model.msgpack"}, msgpack::starts_like_map, open_flax_file};
    return family;
}

}  // namespace

std::vector<PackedLeaf> packed_leaves(const SharedSource& file) {
    reject_empty_or_lfs_pointer(*file);
    const Value root = msgpack::parse(ByteRange::all_of(file));
    std::vector<PackedLeaf> leaves;
    KeyPath path;
    in_context(file->label(), [&] {
        if (!root.has_members()) throw Error(ErrorKind::damaged, "expected a tree, but found {}", describe(root));
        if (root.size() > 0) gather_leaves(root, path, leaves);
    });
    return leaves;
}

std::optional<std::string> placeholder_name(ValueRef leaf) {
    if (!leaf.is(ValueKind::text)) return std::nullopt;
    for (const std::string_view scheme : {"PLACEHOLDER://", "AGGREGATED://"}) {
        if (leaf.as_string().starts_with(scheme)) return std::string(leaf.as_string().substr(scheme.size()));
    }
    return std::nullopt;
}

void add_packed_leaf(Collector& collector, const KeyPath& path, ValueRef leaf, const Sharding* sharding) {
    if (is_cut_array(leaf)) {
        collector.add_tensor(path, joined_array(leaf), sharding);
    } else if (!leaf.is(ValueKind::blob)) {
        collector.add_value(path, leaf);
    } else if (is_extension(leaf, array_extension)) {
        collector.add_tensor(path, array_in(leaf), sharding);
    } else if (is_extension(leaf, scalar_extension)) {
        collector.add_scalar(path, array_in(leaf));
    } else if (is_extension(leaf, complex_extension)) {
        const Value parts = msgpack::parse(leaf.as_blob());
        collector.add_complex(path, parts[0].as_real(), parts[1].as_real());
    } else if (const std::optional<int> type = msgpack::extension_type(leaf)) {
        throw Error(ErrorKind::unsupported, "the msgpack extension {} is not supported", *type);
    } else {
        collector.add_bytes(path, leaf.as_blob());
    }
}

bool detect_flax_files(const Location& location) {
    return detect_model_files(location, flax_files());
}

Checkpoint open_flax_files(const Location& location) {
    Checkpoint checkpoint = open_model_files(location, flax_files());
    const auto name_with_dots = [](Entry& entry) { entry.name = name_of(entry.path); };
    std::ranges::for_each(checkpoint.tensors, name_with_dots);
    std::ranges::for_each(checkpoint.items, name_with_dots);
    for (Damage& damage : checkpoint.damage) {
        for (std::string& name : damage.names) std::ranges::replace(name, '/', '.');
    }
    check_index(checkpoint);
    checkpoint.is_format_default_target = false;
    return checkpoint;
}

}  // namespace shardwright::orbax
