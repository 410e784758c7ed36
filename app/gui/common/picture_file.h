#pragma once

#include <QImage>
#include <filesystem>

namespace shardwright::gui {

/// Writes a PNG file, whole or not at all.
void save_picture(const QImage& picture, const std::filesystem::path& target);

}  // namespace shardwright::gui
