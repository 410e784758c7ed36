#pragma once

#include <filesystem>
#include <string_view>

/// The hidden names that a StagedTarget uses beside its target, and that a killed run leaves behind.
namespace shardwright {

/// Holds what is being written or removed. If no process is at work there, deleting it loses nothing.
[[nodiscard]] std::filesystem::path workspace_for(const std::filesystem::path& target);

/// The old target, whole, while it is replaced on a file system that cannot exchange two names.
[[nodiscard]] std::filesystem::path aside_for(const std::filesystem::path& target);

/// The same two inside a folder that is filled in place.
inline constexpr std::string_view inner_workspace_name = ".shardwright-partial";
inline constexpr std::string_view inner_aside_name = ".shardwright-replaced";

/// Whether `name` is that of either, for any target.
[[nodiscard]] bool is_leftover_name(std::string_view name);

[[nodiscard]] bool has_leftovers(const std::filesystem::path& target);

/// For a path that is about to be read. Throws if it is in a workspace, where files have their full size before they
/// have their content, or if it has been set aside, wholly or in part.
void refuse_leftover(const std::filesystem::path& path);

/// A link counts, wherever it leads.
[[nodiscard]] bool is_present(const std::filesystem::path& path);

}  // namespace shardwright
