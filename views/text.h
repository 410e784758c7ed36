#pragma once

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

}  // namespace shardwright::views
