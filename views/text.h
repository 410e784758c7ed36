#pragma once

#include <QFontMetrics>
#include <QString>
#include <string_view>

#include "core/base/text.h"

namespace shardwright::views {

/// Text that may come from a file, with its control characters spelled out.
[[nodiscard]] inline QString shown(std::string_view text) {
    return QString::fromStdString(printable(text));
}

/// Qt reads a tool tip as HTML if it looks like it. This keeps a name from a file from being markup.
[[nodiscard]] inline QString plain_tool_tip(const QString& text) {
    return "<p style='white-space:pre'>" + text.toHtmlEscaped() + "</p>";
}

/// For a menu or a button, where "&" marks a key. It loses its middle if it is very long.
[[nodiscard]] inline QString plain_menu_text(const QString& text, const QFontMetrics& metrics) {
    const int widest = 90 * metrics.averageCharWidth();
    return metrics.elidedText(shown(text.toStdString()), Qt::ElideMiddle, widest).replace("&", "&&");
}

}  // namespace shardwright::views
