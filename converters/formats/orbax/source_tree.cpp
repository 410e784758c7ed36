#include "converters/formats/orbax/source_tree.h"

#include <algorithm>

#include "converters/containers/python_json.h"
#include "converters/formats/orbax/tree_metadata.h"
#include "core/base/error.h"

namespace shardwright::orbax {

SourceTree::SourceTree(const Checkpoint& checkpoint) {
    if (checkpoint.format != "orbax") return;
    for (const SharedSource& file : checkpoint.files) {
        const std::string& path = file->name();
        const std::size_t slash = path == array_records_name ? std::string::npos : path.find('/');
        try {
            read(slash == std::string::npos ? "" : path.substr(0, slash), path.substr(slash + 1), *file);
        } catch (const Error&) {
            continue;  // No value depends on it, and the reader has said what it could not read.
        }
    }
    std::erase_if(items_, [](const auto& item) { return item.second.kind == ItemKind::other; });
}

void SourceTree::read(const std::string& item, std::string_view name, const ByteSource& file) {
    if (name == step_metadata_name) {
        if (item.empty() && !record_) record_ = read_python_json(file);
    } else if (name == marker_name) {
        has_marker_ = true;
    } else if (name == tree_metadata_name || name == aggregate_name) {
        items_[item].kind = ItemKind::tree;
        if (name != tree_metadata_name) return;
        const std::vector<TreeLeaf> leaves = read_tree_metadata(file).leaves;
        items_[item].is_one_leaf = leaves.size() == 1 && leaves.front().path.empty();
    } else if (is_json_name(name)) {
        items_[item] = {ItemKind::json, std::string(name), {}};
    } else if (name == array_records_name) {
        read_random_keys(file);
    } else if (name == sharding_name && items_[item].shardings.all().empty()) {
        items_[item].shardings = Shardings(file);
        for (const SharedSharding& sharding : items_[item].shardings.all()) {
            shardings_by_text_.emplace(sharding->text, sharding);
        }
    }
}

void SourceTree::read_random_keys(const ByteSource& file) {
    const Value json = read_python_json(file);
    const ValueRef records = required_field(json, "array_metadatas");
    for (std::size_t i = 0; i < records.size(); ++i) {
        const ValueRef record = records[i].find("array_metadata");
        if (const ValueRef kind = record.find("ext_metadata").find("random_key_impl"); is_given(kind)) {
            random_keys_.emplace(required_field(record, "param_name").as_string(), kind.as_string());
        }
    }
}

std::size_t SourceTree::tree_count() const {
    return std::ranges::count(items_, ItemKind::tree, [](const auto& item) { return item.second.kind; });
}

const SourceTree::SavedItem* SourceTree::find(const std::string& name, ItemKind kind) const {
    const auto found = items_.find(name);
    return found != items_.end() && found->second.kind == kind ? &found->second : nullptr;
}

std::string SourceTree::handler_of(const std::string& name, ItemKind kind) const {
    const ValueRef handlers = record_.find("item_handlers");
    const ValueRef handler = name.empty() ? handlers : handlers.find(name);
    return find(name, kind) != nullptr && handler.is(ValueKind::text) ? std::string(handler.as_string()) : "";
}

bool SourceTree::has_record_field(const std::string& key) const {
    const ValueRef field = record_.find(key);
    return field.has_members() && field.size() > 0 && !items_.contains(key);
}

bool SourceTree::is_lone_leaf(const std::string& name) const {
    const SavedItem* item = find(is_step() ? name : "", ItemKind::tree);
    return item != nullptr && item->is_one_leaf && (is_step() || name == lone_leaf_key);
}

SharedSharding SourceTree::sharding_of(const Tensor& tensor) const {
    if (is_lone_leaf(tensor.name)) return find(is_step() ? tensor.name : "", ItemKind::tree)->shardings.find("");
    const std::size_t dot = is_step() ? tensor.name.find('.') : std::string::npos;
    const SavedItem* item = find(dot == std::string::npos ? "" : tensor.name.substr(0, dot), ItemKind::tree);
    SharedSharding named = item != nullptr ? item->shardings.find(tensor.name.substr(dot + 1)) : nullptr;
    if (tensor.sharding.empty() || (named && named->text == tensor.sharding)) return named;
    const auto found = shardings_by_text_.find(tensor.sharding);
    return found != shardings_by_text_.end() ? found->second : nullptr;
}

std::string SourceTree::random_key_kind_of(const Tensor& tensor) const {
    if (tensor.dtype != DType::uint32 || tensor.shape.empty()) return "";
    // The name may have gained or lost a prefix.
    const std::string own = "." + tensor.name;
    for (const auto& [name, kind] : random_keys_) {
        if (name.empty() ? is_lone_leaf(tensor.name) : own.ends_with("." + name) || name.ends_with(own)) return kind;
    }
    return "";
}

}  // namespace shardwright::orbax
