#include "views/heat_scene.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "views/colors.h"
#include "views/numbers.h"
#include "views/viewport.h"

namespace shardwright::views {
namespace {

constexpr double strip_width = 6;
constexpr double scale_width = 9;
constexpr double gap = 3;
/// Borders of smaller shards would hide the numbers between them.
constexpr double least_bordered_side = 6;
constexpr double ring_radius = 9;
constexpr std::size_t most_rings = 40;

QFont font_of_labels(QFont font) {
    font.setPointSizeF(font.pointSizeF() * 0.85);
    return font;
}

}  // namespace

double HeatScene::room_for_scale(const QFont& font) {
    const QFontMetricsF metrics(font_of_labels(font));
    return 3 * gap + scale_width +
           std::max(metrics.horizontalAdvance("−0.00088"), metrics.horizontalAdvance("−8.8e−88")) + 1;
}

QRectF HeatScene::placed(const Box& area) const {
    const QRectF rect = rect_of(area);
    return {mapped(rect.topLeft(), visible, frame), mapped(rect.bottomRight(), visible, frame)};
}

QRectF HeatScene::placed_cell(std::int64_t cell) const {
    return placed({{picture.area.origin[0] + cell / picture.grid[1] * picture.block[0],
                    picture.area.origin[1] + cell % picture.grid[1] * picture.block[1]},
                   picture.block});
}

void HeatScene::paint(QPainter& painter) const {
    painter.save();
    painter.setClipRect(frame);
    painter.fillRect(frame, colors(0));
    paint_cells(painter);
    if (!picture.unreadable.empty()) hatch_lost_cells(painter);
    paint_numbers(painter);
    paint_borders(painter);
    ring_non_finite(painter);
    painter.restore();
    painter.setPen(with_alpha(color_of(Tone::plain, palette), 170));
    painter.drawRect(frame);

    painter.save();
    painter.setFont(font_of_labels(painter.font()));
    painter.setPen(color_of(Tone::muted, palette));
    paint_ranks(painter);
    if (!picture.cells.empty()) paint_scale(painter);
    painter.restore();
}

void HeatScene::paint_cells(QPainter& painter) const {
    // While the next picture is read, this one may be stretched beyond what a painter can place. Hence no image.
    const auto pixels_of = [this](std::int64_t cell) {
        const QRectF rect = placed_cell(cell);
        const auto nearest = [this](const QPointF& point) {
            return QPoint(qRound(std::clamp(point.x(), frame.left(), frame.right())),
                          qRound(std::clamp(point.y(), frame.top(), frame.bottom())));
        };
        return QRect(nearest(rect.topLeft()), nearest(rect.bottomRight()) - QPoint(1, 1));
    };
    std::vector<QRect> columns(picture.grid[1]);
    for (std::int64_t column = 0; column < picture.grid[1]; ++column) columns[column] = pixels_of(column);
    for (std::int64_t first = 0; first < std::ssize(picture.cells); first += picture.grid[1]) {
        const QRect row = pixels_of(first);
        for (std::int64_t i = 0; i < picture.grid[1]; ++i) {
            const QRect cell(columns[i].left(), row.top(), columns[i].width(), row.height());
            if (!cell.isEmpty()) painter.fillRect(cell, QColor(colors(picture.cells[first + i].value)));
        }
    }
    // The last cells may be a sliver, which must not hide what they hold.
    for (std::int64_t i = 0; i < std::ssize(picture.cells); ++i) {
        const double value = picture.cells[i].value;
        const bool is_last = i % picture.grid[1] == picture.grid[1] - 1 || i / picture.grid[1] == picture.grid[0] - 1;
        if (!is_last || std::abs(value) < colors.highest() || value == 0) continue;
        const QRectF cell = placed_cell(i) & frame;
        if (!cell.isEmpty()) painter.fillRect(cell.adjusted(-2, -2, 0, 0), QColor(colors(value)));
    }
}

void HeatScene::hatch_lost_cells(QPainter& painter) const {
    const QBrush hatching(with_alpha(color_of(Tone::bad, palette), 150), Qt::BDiagPattern);
    QRectF run;
    for (std::int64_t i = 0; i < std::ssize(picture.cells); ++i) {
        const bool is_lost = picture.cells[i].row < 0;
        if (is_lost) run |= placed_cell(i) & frame;
        if (is_lost && (i + 1) % picture.grid[1] != 0) continue;
        if (!run.isEmpty()) painter.fillRect(std::exchange(run, {}), hatching);
    }
}

void HeatScene::paint_numbers(QPainter& painter) const {
    if (picture.cells.empty() || volume(picture.block) > 1) return;
    const QFontMetricsF metrics(painter.font());
    const QSizeF room = placed_cell(0).size();
    if (room.width() < metrics.horizontalAdvance("−0.0000") + 2 || room.height() < metrics.height()) return;
    const int digits = room.width() < metrics.horizontalAdvance("−0.00000000") ? 2 : 4;
    for (std::int64_t i = 0; i < std::ssize(picture.cells); ++i) {
        const double value = picture.cells[i].value;
        if (picture.cells[i].row < 0) continue;
        const QString text = number_text(value, digits);
        const QRectF seen = placed_cell(i) & frame;
        // A number that the frame cuts would read as another.
        if (seen.width() < metrics.horizontalAdvance(text) || seen.height() < metrics.height()) continue;
        painter.setPen(ink_on(colors(value)));
        painter.drawText(seen, Qt::AlignCenter, text);
    }
}

void HeatScene::ring_non_finite(QPainter& painter) const {
    std::vector<QPointF> centers;
    for (std::int64_t i = 0; i < std::ssize(picture.cells); ++i) {
        if (std::isfinite(picture.cells[i].value)) continue;
        const QRectF cell = placed_cell(i) & frame;
        if (!cell.isEmpty() && std::min(cell.width(), cell.height()) < ring_radius) centers.push_back(cell.center());
    }
    if (centers.size() > most_rings) return;
    painter.setRenderHint(QPainter::Antialiasing);
    for (const QPen& pen : {QPen(Qt::black, 4), QPen(QColor(ColorMap::non_finite), 2)}) {
        painter.setPen(pen);
        for (const QPointF& center : centers) painter.drawEllipse(center, ring_radius, ring_radius);
    }
}

void HeatScene::paint_borders(QPainter& painter) const {
    painter.setPen(QPen(color_of(Tone::plain, palette), 1));
    for (const ShardPatch& patch : patches) {
        const QRectF rect = placed(patch.area) & frame.adjusted(-2, -2, 2, 2);
        if (std::min(rect.width(), rect.height()) < least_bordered_side) continue;
        if (rect.top() > frame.top() + 1) painter.drawLine(rect.topLeft(), rect.topRight());
        if (rect.left() > frame.left() + 1) painter.drawLine(rect.topLeft(), rect.bottomLeft());
    }
}

void HeatScene::paint_ranks(QPainter& painter) const {
    const double line = painter.fontMetrics().height();
    for (const ShardPatch& patch : patches) {
        const QRectF rect = placed(patch.area) & frame;
        if (rect.isEmpty() || patch.shard.rank == unknown_rank) continue;
        const QString label = QString("r%1").arg(patch.shard.rank);
        const bool is_leftmost = rect.left() < frame.left() + 0.01;
        if (is_leftmost) {
            const double inset = rect.height() > least_bordered_side ? 1 : 0;
            const double left = frame.left() - gap - strip_width;
            painter.fillRect(QRectF(left, rect.top() + inset, strip_width, rect.height() - inset),
                             rank_color(patch.shard.rank));
            if (rect.height() >= line) {
                painter.drawText(QRectF(0, rect.top(), left - gap, rect.height()), Qt::AlignRight | Qt::AlignVCenter,
                                 label);
            }
        }
        if (rect.top() < frame.top() + 0.01 && rect.width() < frame.width() - 0.5) {
            const double inset = rect.width() > least_bordered_side ? 1 : 0;
            painter.fillRect(
                QRectF(rect.left() + inset, frame.top() - gap - strip_width, rect.width() - inset, strip_width),
                rank_color(patch.shard.rank));
        }
    }
}

void HeatScene::paint_scale(QPainter& painter) const {
    const QRectF bar(frame.right() + 2 * gap, frame.top(), scale_width, frame.height());
    for (int y = 0; y <= qRound(bar.height()); ++y) {
        painter.fillRect(QRectF(bar.left(), bar.top() + y, bar.width(), 1),
                         QColor(colors(colors.value_at(1 - y / bar.height()))));
    }
    const QRectF labels = bar.translated(scale_width + gap, 0).adjusted(0, 0, 100, 0);
    painter.drawText(labels, Qt::AlignTop, number_text(colors.highest(), 2));
    if (colors.highest() == 0) return;
    painter.drawText(labels, Qt::AlignBottom, number_text(colors.lowest(), 2));
    if (colors.lowest() != 0 && bar.height() > 3 * painter.fontMetrics().height()) {
        painter.drawText(labels, Qt::AlignVCenter, number_text(colors.value_at(0.5), 2));
    }
}

}  // namespace shardwright::views
