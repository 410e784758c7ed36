#include "converters/formats/orbax/new_tree.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "converters/containers/zarr/new_array.h"
#include "converters/formats/orbax/array_store.h"
#include "converters/formats/plain_entries.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/little_endian.h"
#include "core/base/text.h"

namespace shardwright::orbax {
namespace {

using Texts = std::vector<std::string>;

/// TensorStore's limit.
constexpr std::size_t most_axes = 32;

/// An array is a folder of keys, which TensorStore would take for another if the name were no plain path.
bool is_array_name(std::string_view name) {
    return !name.empty() && !name.ends_with('/');
}

bool is_complex(ValueRef value) {
    if (!value.is(ValueKind::object) || value.type_name() != "complex") return false;
    const ValueRef parts = value.part(ObjectPart::arguments);
    return parts.size() == 2 && parts[0].is(ValueKind::real) && parts[1].is(ValueKind::real);
}

/// The dtype and the bytes of a number.
std::pair<DType, std::string> element_of(ValueRef number) {
    std::string bytes;
    if (number.is(ValueKind::boolean)) return {DType::boolean, std::string(1, static_cast<char>(number.as_boolean()))};
    if (number.is(ValueKind::integer)) {
        append(bytes, number.as_integer());
        return {DType::int64, bytes};
    }
    if (number.is(ValueKind::real)) {
        append(bytes, number.as_real());
        return {DType::float64, bytes};
    }
    for (const std::size_t part : {0, 1}) append(bytes, number.part(ObjectPart::arguments)[part].as_real());
    return {DType::complex128, bytes};
}

/// Orbax's name for a node with nothing in it, or "" for any other value.
std::string_view empty_type_of(ValueRef value) {
    if (value.is(ValueKind::none)) return "None";
    if (!value.has_members() || value.size() > 0) return "";
    if (value.is(ValueKind::dict)) return "Dict";
    return value.is(ValueKind::list) ? "List" : "Tuple";
}

/// The keys as Python shows a tuple of them. Orbax only needs that to be different for each leaf.
std::string tuple_text(const KeyPath& keys) {
    Texts quoted;
    for (const Key& key : keys) {
        std::string& text = quoted.emplace_back("'");
        for (const char c : key.text) text += c == '\'' || c == '\\' ? std::string{'\\', c} : std::string{c};
        text += '\'';
    }
    return fmt::format("({}{})", join(quoted, ", "), keys.size() == 1 ? "," : "");
}

std::string leaf_record(const KeyPath& keys, std::string_view type, bool is_empty) {
    Texts steps;
    steps.reserve(keys.size());
    for (const Key& key : keys) {
        // Orbax makes text of every key, and passes over the field that says which were integers.
        steps.push_back(fmt::format(R"({{"key": {}, "key_type": {}{}}})", json_string(key.text), key.is_index ? 1 : 2,
                                    key.original.is(ValueKind::integer) ? R"(, "is_integer": true)" : ""));
    }
    return fmt::format(
        R"({}: {{"key_metadata": [{}], "value_metadata": {{"value_type": "{}", "skip_deserialize": {}}}}})",
        json_string(tuple_text(keys)), join(steps, ", "), type, is_empty);
}

class TreePlanner {
public:
    TreePlanner(PlannedTree& draft, const std::string& folder, const Arrays& arrays)
        : draft_(draft), folder_(folder), arrays_(arrays), store_(draft, folder) {}

    void add(const Leaf& leaf) {
        const std::string name = name_of(leaf.keys);
        const ValueRef value = leaf.value.plain();
        std::string_view type = empty_type_of(value);
        const bool is_empty = !type.empty();
        if (leaf.tensor) {
            type = add_array(name, *leaf.tensor);
        } else if (value.is(ValueKind::text)) {
            add_string(name, leaf);
            type = "string";
        } else if (!is_empty) {
            auto [dtype, element] = element_of(value);
            store_.add_scalar(name, dtype, std::move(element));
            type = "scalar";
        }
        records_.push_back(leaf_record(leaf.keys, type, is_empty));
    }

    void finish(const std::string& custom_json) && {
        const bool has_database = !store_.is_empty();
        std::move(store_).finish();
        if (!strings_.empty()) {
            arrange(strings_);
            draft_.add_file(folder_ + strings_name, json_of(strings_));
        }
        if (!shardings_.empty()) draft_.add_file(folder_ + sharding_name, "{" + join(shardings_, ", ") + "}");
        if (has_random_key_) {
            draft_.add_file(folder_ + array_records_name,
                            fmt::format(R"({{"array_metadatas": [{}]}})", join(array_records_, ", ")));
        }
        draft_.add_file(folder_ + tree_metadata_name,
                        fmt::format(R"({{"tree_metadata": {{{}}}, "use_ocdbt": {}, "use_zarr3": false, )"
                                    R"("store_array_data_equal_to_fill_value": true, "custom_metadata": {}}})",
                                    join(records_, ", "), has_database, custom_json));
    }

private:
    std::string_view add_array(const std::string& name, std::size_t number) {
        const Dims chunk = store_.add_tensor(name, arrays_.tensors[number], number, arrays_.placement.tensors[number]);
        const auto& [sharding, key_kind] = arrays_.forms[number];
        if (!sharding) return "np.ndarray";
        shardings_.push_back(fmt::format(R"("{}": {})", sharding_key(name), json_string(sharding->json)));
        has_random_key_ = has_random_key_ || !key_kind.empty();
        array_records_.push_back(fmt::format(
            R"({{"array_metadata": {{"param_name": {0}, "write_shape": [{1}], "chunk_shape": [{1}], "ext_metadata": {2}}}}})",
            json_string(name), fmt::join(chunk, ", "),
            key_kind.empty() ? "null" : fmt::format(R"({{"random_key_impl": {}}})", json_string(key_kind))));
        return "jax.Array";
    }

    /// Orbax uses the name as a JSON pointer.
    void add_string(const std::string& name, const Leaf& leaf) {
        Leaf& pointed = strings_.emplace_back(leaf);
        pointed.keys.clear();
        for (const std::string_view key : split(name, '/')) pointed.keys.push_back({std::string(key)});
    }

    PlannedTree& draft_;
    const std::string& folder_;
    const Arrays& arrays_;
    ArrayStore store_;
    Texts records_;
    Texts shardings_;
    Texts array_records_;
    bool has_random_key_ = false;
    std::vector<Leaf> strings_;
};

}  // namespace

bool is_tree_value(const std::string& name, ValueRef given) {
    const ValueRef value = given.plain();
    if (!empty_type_of(value).empty()) return true;
    // In a JSON pointer, ~ starts an escape.
    if (value.is(ValueKind::text)) return is_utf8(value.as_string()) && name.find('~') == std::string::npos;
    const bool is_real = value.is(ValueKind::boolean) || value.is(ValueKind::integer) || value.is(ValueKind::real);
    return (is_real || is_complex(value)) && is_array_name(name);
}

void require_tree_arrays(const std::vector<Tensor>& tensors) {
    Texts unfit;
    std::set<std::string> causes;
    for (const Tensor& tensor : tensors) {
        if (!zarr::has_dtype(tensor.dtype)) {
            causes.emplace(name_of(tensor.dtype));
        } else if (tensor.shape.size() > most_axes) {
            causes.insert(fmt::format("more than {} axes", most_axes));
        } else if (!is_array_name(tensor.name)) {
            causes.emplace("a name that is empty or ends with a slash");
        } else {
            continue;
        }
        unfit.push_back(tensor.name);
    }
    if (unfit.empty()) return;
    throw Error(ErrorKind::unsupported,
                "Orbax cannot hold {} ({}). Leave it out with --exclude, or use --to dcp or --to torch.",
                quote_some(unfit), fmt::join(causes, "; "));
}

void plan_tree(PlannedTree& draft, const std::string& folder, std::span<const Leaf> leaves, const Arrays& arrays,
               const std::string& custom_json) {
    TreePlanner planner(draft, folder, arrays);
    for (const Leaf& leaf : leaves) planner.add(leaf);
    std::move(planner).finish(custom_json);
}

}  // namespace shardwright::orbax
