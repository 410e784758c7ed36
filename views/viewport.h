#pragma once

#include <QRectF>

#include "core/tensor/box.h"

namespace shardwright::views {

/// Which part of a plane is looked at. Points are in elements: x is the column and y the row.
///
/// Both axes shrink by the same factor until few elements are left on one. The other then goes on alone, so that a
/// plane of any proportions ends in cells with room for their numbers.
struct Viewport {
    QPointF center;
    double zoom = 1;

    /// `area` is all of the plane.
    [[nodiscard]] QRectF visible(const Box& area) const;
    /// Zoomed by `factor`, with `anchor` staying where it is on the screen.
    [[nodiscard]] Viewport zoomed(double factor, const QPointF& anchor, const Box& area) const;
    [[nodiscard]] Viewport moved(const QPointF& by, const Box& area) const;

    [[nodiscard]] static double deepest_zoom(const Box& area);
};

[[nodiscard]] QRectF rect_of(const Box& area);

/// The elements that `rect` touches.
[[nodiscard]] Box area_under(const QRectF& rect);

/// Where `point` of `from` is when that is stretched onto `to`.
[[nodiscard]] QPointF mapped(const QPointF& point, const QRectF& from, const QRectF& to);

}  // namespace shardwright::views
