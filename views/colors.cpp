#include "views/colors.h"

#include <algorithm>
#include <array>

namespace shardwright::views {

const char* name_of(Tone tone) {
    return std::array{"plain", "muted", "accent", "good", "warning", "bad"}.at(static_cast<std::size_t>(tone));
}

bool is_dark(const QPalette& palette) {
    return palette.color(QPalette::Window).lightness() < palette.color(QPalette::WindowText).lightness();
}

QColor color_of(Tone tone, const QPalette& palette) {
    const bool dark = is_dark(palette);
    switch (tone) {
        case Tone::muted: return dark ? 0x9aa3b2 : 0x667085;
        case Tone::accent: return dark ? 0x5b93ff : 0x2563eb;
        case Tone::good: return dark ? 0x4ade80 : 0x15803d;
        case Tone::warning: return dark ? 0xfbbf24 : 0xb45309;
        case Tone::bad: return dark ? 0xf87171 : 0xb91c1c;
        case Tone::plain: break;
    }
    return palette.color(QPalette::Active, QPalette::WindowText);
}

QColor rank_color(int rank) {
    static constexpr auto colors =
        std::to_array<QRgb>({0x4477aa, 0x66ccee, 0x228833, 0xccbb44, 0xee6677, 0xaa3377, 0x999999, 0xee8833});
    return colors[static_cast<std::size_t>(std::max(rank, 0)) % colors.size()];
}

QColor ink_on(const QColor& background) {
    const double luma = 0.299 * background.redF() + 0.587 * background.greenF() + 0.114 * background.blueF();
    return luma > 0.55 ? QColor(0x111827) : QColor(Qt::white);
}

QColor with_alpha(QColor color, int alpha) {
    color.setAlpha(alpha);
    return color;
}

}  // namespace shardwright::views
