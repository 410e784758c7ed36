#include "app/gui/common/path_text.h"

#include <QDir>
#include <QFile>

namespace shardwright::gui {

std::filesystem::path to_path(const QString& text) {
    const bool is_in_home = text == "~" || text.startsWith("~/");
    return QFile::encodeName(is_in_home ? QDir::homePath() + text.mid(1) : text).toStdString();
}

QString from_path(const std::filesystem::path& path) {
    return QFile::decodeName(path.c_str());
}

}  // namespace shardwright::gui
