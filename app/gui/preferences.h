#pragma once

#include <QByteArray>
#include <QStringList>

#include "app/gui/theme.h"

namespace shardwright::gui {

/// What the window remembers from one start to the next.
struct Preferences {
    QByteArray geometry = {};
    Theme theme = Theme::system;
    QStringList recent = {};  ///< Paths, the latest first.
    QStringList limits = {};  ///< As `Limits` saves them.

    /// These two use the user's settings file, so they belong before and after the event loop.
    [[nodiscard]] static Preferences load();
    void save() const;

    void add_recent(const QString& path);
};

/// The path, or "org/name" for a model in the Hugging Face cache.
[[nodiscard]] QString recent_name_of(const QString& path);

}  // namespace shardwright::gui
