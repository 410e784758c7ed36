#include "views/shade.h"

#include <algorithm>
#include <cmath>

#include "views/color_map.h"
#include "views/colors.h"

namespace shardwright::views {
namespace {

QColor blend_of(const QColor& from, const QColor& to, float share) {
    return QColor::fromRgbF(std::lerp(from.redF(), to.redF(), share), std::lerp(from.greenF(), to.greenF(), share),
                            std::lerp(from.blueF(), to.blueF(), share));
}

}  // namespace

bool Shade::is_graver_than(const Shade& another) const {
    if (kind != another.kind) return kind > another.kind;
    return kind == Kind::ratio ? std::abs(std::log(value)) > std::abs(std::log(another.value)) : value > another.value;
}

QColor Shade::color(const QPalette& palette) const {
    const QColor page = palette.color(QPalette::Base);
    const QColor neutral = blend_of(page, palette.color(QPalette::Mid), 0.6F);
    switch (kind) {
        case Kind::empty:
        case Kind::missing: return page;
        case Kind::plain: return neutral;
        case Kind::unread: return blend_of(page, palette.color(QPalette::Dark), 0.8F);
        case Kind::amount: return ColorMap(Coloring::magnitude, 1, palette)(0.1 + 0.55 * value);
        case Kind::other: return color_of(Tone::muted, palette);
        case Kind::non_finite: return ColorMap::non_finite;
        case Kind::ratio: break;
    }
    const double strength = std::clamp(std::log(value) / std::log(widest_ratio), -1.0, 1.0);
    // The middle of the colour map is too near the page's colour for a cell to be seen.
    return blend_of(neutral, ColorMap(Coloring::with_sign, 1, palette)(strength),
                    std::min(static_cast<float>(std::abs(strength)) * 5, 1.0F));
}

void Shade::paint(QPainter& painter, const QRectF& rect, double radius, const QPalette& palette) const {
    const bool is_outline = kind == Kind::empty || kind == Kind::missing;
    if (!is_outline && radius == 0) return painter.fillRect(rect, color(palette));
    const QColor line = kind == Kind::missing ? color_of(Tone::bad, palette) : palette.color(QPalette::Mid);
    painter.setPen(is_outline ? QPen(line) : QPen(Qt::NoPen));
    painter.setBrush(kind == Kind::missing ? QBrush(line, Qt::BDiagPattern) : QBrush(color(palette)));
    painter.drawRoundedRect(is_outline ? rect.adjusted(0.5, 0.5, -0.5, -0.5) : rect, radius, radius);
}

LegendEntry LegendEntry::of_ratios(const QString& against) {
    LegendEntry entry{
        QString("%1  ÷%2").arg(against).arg(Shade::widest_ratio), {}, QString("×%1").arg(Shade::widest_ratio)};
    constexpr int side = 7;
    for (int step = -side; step <= side; ++step) {
        entry.shades.push_back({Shade::Kind::ratio, std::pow(Shade::widest_ratio, static_cast<double>(step) / side)});
    }
    return entry;
}

void paint_legend(QPainter& painter, const QRectF& line, const std::vector<LegendEntry>& entries,
                  const QPalette& palette) {
    constexpr int spacing = 5;
    constexpr int swatch = 10;
    const QFontMetrics metrics = painter.fontMetrics();
    int right = static_cast<int>(line.right());
    const auto write = [&](const QString& whole) {
        const QString text = metrics.elidedText(whole, Qt::ElideLeft, right - static_cast<int>(line.left()));
        painter.setPen(color_of(Tone::muted, palette));
        painter.drawText(QRectF(line.left(), line.top(), right - line.left(), line.height()),
                         Qt::AlignRight | Qt::AlignVCenter, text);
        right -= metrics.horizontalAdvance(text) + spacing;
    };
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
        write(entry->after);
        const int width = entry->shades.size() > 1 ? spacing : swatch;
        for (auto shade = entry->shades.rbegin(); shade != entry->shades.rend(); ++shade) {
            right -= width;
            shade->paint(painter, QRectF(right, std::round(line.center().y()) - swatch / 2.0, width, swatch), 0,
                         palette);
        }
        right -= spacing;
        write(entry->before);
        right -= spacing;
    }
}

}  // namespace shardwright::views
