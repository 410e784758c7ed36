#pragma once

#include <optional>

#include "core/checkpoint/format.h"

/// Telling Orbax's folders apart by what is in them.
namespace shardwright::orbax {

inline constexpr const char* step_metadata_name = "_CHECKPOINT_METADATA";
inline constexpr const char* commit_name = "commit_success.txt";
inline constexpr const char* tree_metadata_name = "_METADATA";
inline constexpr const char* aggregate_name = "checkpoint";
inline constexpr const char* sharding_name = "_sharding";
inline constexpr const char* strings_name = "_strings.json";
inline constexpr const char* array_records_name = "array_metadatas/process_0";
inline constexpr const char* marker_name = "orbax.checkpoint";
inline constexpr const char* first_host_name = "ocdbt.process_0";

/// The keys under which fields of those files are listed.
inline constexpr const char* custom_metadata_key = "custom_metadata";
inline constexpr const char* custom_tree_metadata_key = "custom_tree_metadata";
inline constexpr const char* metrics_key = "metrics";
/// A tree may be one leaf, with no key. In a step that has its item's name, and otherwise this.
inline constexpr const char* lone_leaf_key = "array";

/// Of a name that Orbax gives a step: "3" or "step_000250".
[[nodiscard]] std::optional<std::int64_t> step_number_in(std::string_view name);

/// Whether Orbax gives the file of a JSON item this name.
[[nodiscard]] bool is_json_name(std::string_view name);

/// Whether a file or folder in an item or step is Orbax's own bookkeeping.
[[nodiscard]] bool is_bookkeeping(std::string_view name);

/// Whether Orbax would have renamed a folder of this name at the end of its save.
[[nodiscard]] bool is_temporary_name(std::string_view name);

enum class ItemKind : std::uint8_t { tree, json, other };

/// `handler` is the Python class that saved `folder`, or "" if that is not recorded. A damaged item keeps its kind.
[[nodiscard]] ItemKind kind_of_item(const Store& folder, std::string_view handler);

/// The file that a JSON item has, or should have.
[[nodiscard]] std::string json_file_of(const Store& item);

/// The item or step that `location` is, or is a file of. Null if there is none.
[[nodiscard]] std::shared_ptr<const Store> checkpoint_folder(const Location& location);

}  // namespace shardwright::orbax
