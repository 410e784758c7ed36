#include "app/gui/preferences.h"

#include <QSettings>
#include <algorithm>

#include "converters/formats/hub_cache.h"

namespace shardwright::gui {
namespace {

constexpr qsizetype most_recent = 10;

QSettings settings_file() {
    return QSettings("shardwright", "window");
}

}  // namespace

Preferences Preferences::load() {
    const QSettings file = settings_file();
    const int theme = std::clamp(file.value("theme").toInt(), 0, static_cast<int>(Theme::dark));
    return {file.value("geometry").toByteArray(), static_cast<Theme>(theme), file.value("recent").toStringList(),
            file.value("limits").toStringList()};
}

void Preferences::save() const {
    QSettings file = settings_file();
    file.setValue("geometry", geometry);
    file.setValue("theme", static_cast<int>(theme));
    file.setValue("recent", recent);
    file.setValue("limits", limits);
}

void Preferences::add_recent(const QString& path) {
    recent.removeAll(path);
    recent.prepend(path);
    recent.resize(std::min(recent.size(), most_recent));
}

QString recent_name_of(const QString& path) {
    const std::string on_hub = hub_name_of(path.toStdString());
    return on_hub.empty() ? path : QString::fromStdString(on_hub);
}

}  // namespace shardwright::gui
