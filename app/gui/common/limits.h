#pragma once

#include <QPushButton>

#include "converters/api/option.h"

namespace shardwright::gui {

/// `--threads` and `--memory`, for everything that this program reads or writes. A job keeps those that it began with.
class Limits : public QObject {
    Q_OBJECT

public:
    /// It belongs to the UI thread.
    [[nodiscard]] static Limits& instance();
    /// Any thread may ask.
    [[nodiscard]] static api::Arguments arguments();

    /// Throws, and changes nothing, unless the command line would take them.
    void set(api::Arguments arguments);

    /// For the preferences. What does not parse gives no limits.
    [[nodiscard]] static QStringList saved();
    void restore(const QStringList& saved);

signals:
    void changed();
};

/// Tells the limits, and opens a dialog with a field for each.
class LimitsButton : public QPushButton {
    Q_OBJECT

public:
    explicit LimitsButton(QWidget* parent = nullptr);

private:
    void ask();
};

}  // namespace shardwright::gui
