#pragma once

#include <QString>
#include <filesystem>

namespace shardwright::gui {

/// "~" at the start stands for the home folder.
[[nodiscard]] std::filesystem::path to_path(const QString& text);
[[nodiscard]] QString from_path(const std::filesystem::path& path);

}  // namespace shardwright::gui
