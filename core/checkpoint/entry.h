#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/checkpoint/tensor_source.h"
#include "core/checkpoint/value.h"

namespace shardwright {

/// One step down a nested state dict.
struct Key {
    std::string text;
    bool is_index = false;  ///< A position in a list or tuple, not a key of a mapping.
    /// Where the source has them: the container that this step leads into, and the key as it was there. They let a
    /// writer restore a tuple, a Namespace or an integer key.
    Value container = {};
    ValueRef original = {};

    /// The step from `container` to its member `index`.
    [[nodiscard]] static Key of_member(ValueRef container, std::size_t index);
    /// The step into a dict by a key that is an integer.
    [[nodiscard]] static Key of_integer(std::int64_t number);
};

using KeyPath = std::vector<Key>;

enum class Role : std::uint8_t { model, optimizer, bookkeeping };

/// Something named in a checkpoint.
struct Entry {
    /// The keys joined with dots. Keys may hold dots themselves, so only `path` tells the nesting.
    std::string name;
    /// Empty for an entry of a flat checkpoint, whose only key is its name.
    KeyPath path;
    /// Orders tensors and items among each other as the source had them.
    std::size_t position = 0;
    /// Set at opening where the name would mislead. `role_of` takes both into account.
    std::optional<Role> role = std::nullopt;

    /// `path`, with the name standing in for an empty one.
    [[nodiscard]] KeyPath keys() const { return path.empty() ? KeyPath{{name}} : path; }

    /// Changes the name, keeping as much of the nesting as the new name allows.
    void rename(std::string new_name);
};

/// One of the tensors that make a quantised weight.
struct QuantizedPart {
    /// What the files call all of them: the codes, the scales, and then any others. They share this list.
    std::shared_ptr<const std::vector<std::string>> names;
    std::size_t index = 0;
};

struct Tensor : Entry {
    DType dtype = DType::float32;
    Dims shape;
    /// Tied tensors have the same source.
    std::shared_ptr<const TensorSource> source;
    /// The object that the tensor was saved as, such as a Parameter with attributes, where the source has one.
    Value origin;
    /// Of a quantised weight, the name of its scales in the files, and the other way round. Otherwise empty.
    std::string quantized_with = {};
    /// How the trainer had laid it out, where the files say so apart from its shards: "P('fsdp', None) on fsdp=4".
    std::string sharding = {};
    /// Set exactly if `quantized_with` is.
    QuantizedPart quantized_part = {};

    [[nodiscard]] std::int64_t byte_count() const { return volume(shape) * width_of(dtype); }
};

/// An entry that is not a tensor: a number, a config, a scheduler's state, an object of an unknown class.
struct Item : Entry {
    /// Reads the value. May be called from any thread.
    std::function<Value()> load;
    /// If set, finds the item as a self-contained torch.save archive, so that it can travel byte for byte.
    std::function<ByteRange()> archive;
    /// A tensor of a kind that cannot be read as one, such as a sparse or quantised tensor. It travels as an object.
    bool is_foreign_tensor = false;

    /// One item for each member of `value`, which is this item's value and has members.
    [[nodiscard]] std::vector<Item> members(ValueRef value) const;
};

/// Whether `item` is or holds tensors that are not entries. False if it cannot be read.
[[nodiscard]] bool hides_tensors(const Item& item);

/// An item whose value is at hand.
[[nodiscard]] Item make_item(Entry entry, ValueRef value);

/// The keys' texts joined with dots.
[[nodiscard]] std::string name_of(const KeyPath& path);

}  // namespace shardwright
