#include "views/viewport.h"

#include <algorithm>
#include <cmath>

namespace shardwright::views {
namespace {

constexpr double fewest_columns = 4;
constexpr double fewest_rows = 8;

}  // namespace

double Viewport::deepest_zoom(const Box& area) {
    const QRectF whole = rect_of(area);
    return std::max({1.0, whole.width() / fewest_columns, whole.height() / fewest_rows});
}

QRectF Viewport::visible(const Box& area) const {
    const QRectF whole = rect_of(area);
    const double width = std::min(whole.width(), std::max(whole.width() / zoom, fewest_columns));
    const double height = std::min(whole.height(), std::max(whole.height() / zoom, fewest_rows));
    return {std::max(whole.left(), std::min(center.x() - width / 2, whole.right() - width)),
            std::max(whole.top(), std::min(center.y() - height / 2, whole.bottom() - height)), width, height};
}

Viewport Viewport::zoomed(double factor, const QPointF& anchor, const Box& area) const {
    const QRectF before = visible(area);
    Viewport next{before.center(), std::clamp(zoom * factor, 1.0, deepest_zoom(area))};
    return next.moved(anchor - mapped(anchor, before, next.visible(area)), area);
}

Viewport Viewport::moved(const QPointF& by, const Box& area) const {
    return {Viewport{visible(area).center() + by, zoom}.visible(area).center(), zoom};
}

QRectF rect_of(const Box& area) {
    return {static_cast<double>(area.origin[1]), static_cast<double>(area.origin[0]),
            static_cast<double>(area.shape[1]), static_cast<double>(area.shape[0])};
}

Box area_under(const QRectF& rect) {
    const auto row = static_cast<std::int64_t>(std::floor(rect.top()));
    const auto column = static_cast<std::int64_t>(std::floor(rect.left()));
    return {{row, column},
            {static_cast<std::int64_t>(std::ceil(rect.bottom())) - row,
             static_cast<std::int64_t>(std::ceil(rect.right())) - column}};
}

QPointF mapped(const QPointF& point, const QRectF& from, const QRectF& to) {
    return {to.left() + (point.x() - from.left()) / from.width() * to.width(),
            to.top() + (point.y() - from.top()) / from.height() * to.height()};
}

}  // namespace shardwright::views
