#pragma once

#include <QColor>
#include <QPalette>
#include <cstdint>

namespace shardwright::views {

/// What a colour says, apart from the colours that a palette has.
enum class Tone : std::uint8_t { plain, muted, accent, good, warning, bad };

[[nodiscard]] const char* name_of(Tone tone);

[[nodiscard]] bool is_dark(const QPalette& palette);

/// Readable on the palette's base colour, be that light or dark.
[[nodiscard]] QColor color_of(Tone tone, const QPalette& palette);

/// The same on every page. Neighbouring ranks stay distinct with any common colour blindness.
[[nodiscard]] QColor rank_color(int rank);

/// Black or white, whichever is easier to read on `background`.
[[nodiscard]] QColor ink_on(const QColor& background);

[[nodiscard]] QColor with_alpha(QColor color, int alpha);

}  // namespace shardwright::views
