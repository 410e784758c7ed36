#pragma once

#include <QImage>
#include <QPainter>
#include <vector>

#include "core/analysis/picture.h"
#include "views/color_map.h"

namespace shardwright::views {

/// The part of a shard that lies in a plane.
struct ShardPatch {
    Box area;
    Shard shard;
};

/// One frame of a heat map: what is drawn, and where.
struct HeatScene {
    const Picture& picture;
    std::span<const ShardPatch> patches;
    ColorMap colors;
    QPalette palette;
    QRectF visible;  ///< In elements.
    QRectF frame;    ///< In pixels. Rank colours go to its left and above it, and the scale to its right.

    void paint(QPainter& painter) const;
    /// What the scale and its numbers take to the right of the frame, in pixels.
    [[nodiscard]] static double room_for_scale(const QFont& font);

private:
    [[nodiscard]] QRectF placed(const Box& area) const;
    [[nodiscard]] QRectF placed_cell(std::int64_t cell) const;
    void paint_cells(QPainter& painter) const;
    void hatch_lost_cells(QPainter& painter) const;
    void paint_numbers(QPainter& painter) const;
    void ring_non_finite(QPainter& painter) const;
    void paint_borders(QPainter& painter) const;
    void paint_ranks(QPainter& painter) const;
    void paint_scale(QPainter& painter) const;
};

}  // namespace shardwright::views
