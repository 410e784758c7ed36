#include "converters/formats/orbax/folders.h"

#include <algorithm>
#include <array>

#include "converters/containers/msgpack/msgpack.h"
#include "converters/containers/ocdbt/database.h"
#include "converters/containers/zarr/metadata.h"
#include "converters/formats/model_folder.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/tensor/box.h"

namespace shardwright::orbax {
namespace {

constexpr std::array json_names{"metadata", "data.json", "metrics"};

template <typename Names>
bool is_among(std::string_view name, const Names& names) {
    return std::ranges::find(names, name) != names.end();
}

bool mentions(std::string_view text, std::string_view word) {
    return text.find(word) != std::string_view::npos;
}

bool is_number(std::string_view text) {
    return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_step_name(std::string_view name) {
    return step_number_in(is_temporary_name(name) ? name.substr(0, name.rfind('.')) : name).has_value();
}

std::vector<std::string> content_files(const Store& folder) {
    return files_where(folder, [](const std::string& name) { return !is_bookkeeping(name); });
}

bool has_tree_index(const Store& folder) {
    if (folder.has_file(tree_metadata_name)) return true;
    // TensorFlow has a text file of this name.
    return folder.has_file(aggregate_name) && msgpack::starts_like_map(*folder.open(aggregate_name));
}

/// Old releases write no file that marks a step. An item that has the file was saved alone, and so is in no step.
bool is_unmarked_step(const Store& folder) {
    const std::vector<std::string>& names = folder.list().folders;
    return std::ranges::none_of(names, is_step_name) && std::ranges::any_of(names, [&](const std::string& name) {
               try {
                   const auto item = folder.subfolder(name);
                   return item && !item->has_file(step_metadata_name) && kind_of_item(*item, "") == ItemKind::tree;
               } catch (const Error&) {
                   return false;  // Any folder is asked about, and may have one inside that cannot be listed.
               }
           });
}

bool is_marked_item_or_step(const Store& folder) {
    const ItemKind kind = kind_of_item(folder, "");
    if (kind == ItemKind::tree || folder.has_file(step_metadata_name)) return true;
    const auto [parent, name] = folder.parent();
    return is_temporary_name(name) || (kind == ItemKind::json && parent && parent->has_file(step_metadata_name));
}

/// Whether an item could keep data in this folder, which may be some levels down.
bool is_data_folder(const Store& folder, std::string_view name) {
    return is_bookkeeping(name) || name == "c" || is_number(name) || folder.has_file(zarr::version_2_name) ||
           folder.has_file(zarr::version_3_name);
}

}  // namespace

std::optional<std::int64_t> step_number_in(std::string_view name) {
    name.remove_prefix(name.rfind('_') + 1);
    return is_number(name) ? parse_integer(name) : std::nullopt;
}

bool is_json_name(std::string_view name) {
    return is_among(name, json_names);
}

bool is_bookkeeping(std::string_view name) {
    static constexpr std::array names{step_metadata_name,   commit_name,  tree_metadata_name, aggregate_name,
                                      sharding_name,        strings_name, marker_name,        "array_metadatas",
                                      ocdbt::manifest_name, "d"};
    return is_among(name, names) || name.starts_with("ocdbt.") || name.starts_with("ocdbt_") ||
           ocdbt::is_numbered_manifest(name);
}

bool is_temporary_name(std::string_view name) {
    return mentions(name, ".orbax-checkpoint-tmp") || name.ends_with(".partial_save");
}

ItemKind kind_of_item(const Store& folder, std::string_view handler) {
    if (has_tree_index(folder)) return ItemKind::tree;
    if (const std::string_view type = handler.substr(handler.rfind('.') + 1); !type.empty()) {
        if (mentions(type, "PyTree") || type == "StandardCheckpointHandler") return ItemKind::tree;
        return type.starts_with("Json") || type == "MetricsHandler" ? ItemKind::json : ItemKind::other;
    }
    if (folder.has_file(sharding_name) || folder.has_folder(first_host_name)) return ItemKind::tree;
    const std::vector<std::string> files = content_files(folder);
    return files.size() == 1 && is_json_name(files.front()) ? ItemKind::json : ItemKind::other;
}

std::string json_file_of(const Store& item) {
    const std::vector<std::string> files = content_files(item);
    const auto usual = std::ranges::find_if(files, is_json_name);
    if (usual != files.end()) return *usual;
    return files.size() == 1 ? files.front() : json_names.front();
}

std::shared_ptr<const Store> checkpoint_folder(const Location& location) {
    std::shared_ptr<const Store> folder = location.folder;
    if (location.file.empty()) return is_marked_item_or_step(*folder) || is_unmarked_step(*folder) ? folder : nullptr;
    if (is_marked_item_or_step(*folder)) {
        return is_bookkeeping(location.file) || is_json_name(location.file) ? folder : nullptr;
    }
    // zarr 3 has a level of folders for each axis.
    for (std::size_t level = 0; level <= max_axes; ++level) {
        const auto [parent, name] = folder->parent();
        if (!parent || !is_data_folder(*folder, name)) break;
        if (kind_of_item(*parent, "") == ItemKind::tree) return parent;
        folder = parent;
    }
    return nullptr;
}

}  // namespace shardwright::orbax
