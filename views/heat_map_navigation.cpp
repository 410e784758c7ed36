#include <QMouseEvent>
#include <algorithm>
#include <cmath>

#include "views/heat_map.h"

namespace shardwright::views {
namespace {

/// Two notches of the wheel double the zoom.
constexpr double wheel_angle_per_doubling = 240;
/// The part of the view that an arrow key moves.
constexpr double key_step = 0.25;

double prominence(const Picture::Cell& cell) {
    if (cell.row < 0) return -1;
    return std::isnan(cell.value) ? INFINITY : std::abs(cell.value);
}

}  // namespace

void HeatMap::navigate(const Viewport& viewport) {
    if (!plane_) return;
    setViewport(viewport);
    emit navigated(viewport);
}

void HeatMap::zoomTo(std::int64_t row, std::int64_t column) {
    marked_ = Box{{row, column}, {1, 1}};
    navigate({rect_of(*marked_).center(), Viewport::deepest_zoom(wholeArea())});
}

void HeatMap::wheelEvent(QWheelEvent* event) {
    const double factor = std::exp2(event->angleDelta().y() / wheel_angle_per_doubling);
    navigate(viewport_.zoomed(factor, mapped(event->position(), frame(), visible()), wholeArea()));
}

void HeatMap::keyPressEvent(QKeyEvent* event) {
    const QRectF view = visible();
    const auto move = [&](double x, double y) {
        navigate(viewport_.moved(QPointF(x * view.width(), y * view.height()) * key_step, wholeArea()));
    };
    switch (event->key()) {
        case Qt::Key_Plus:
        case Qt::Key_Equal: return navigate(viewport_.zoomed(2, view.center(), wholeArea()));
        case Qt::Key_Minus: return navigate(viewport_.zoomed(0.5, view.center(), wholeArea()));
        case Qt::Key_Left: return move(-1, 0);
        case Qt::Key_Right: return move(1, 0);
        case Qt::Key_Up: return move(0, -1);
        case Qt::Key_Down: return move(0, 1);
        case Qt::Key_Home: return navigate({});
        case Qt::Key_Return:
        case Qt::Key_Enter:
            if (!picture_.cells.empty()) {
                const Picture::Cell& largest = *std::ranges::max_element(picture_.cells, {}, prominence);
                if (largest.row >= 0) zoomTo(largest.row, largest.column);
            }
            return;
        default: QWidget::keyPressEvent(event);
    }
}

void HeatMap::mousePressEvent(QMouseEvent* event) {
    pointer_ = event->position();
}

void HeatMap::mouseMoveEvent(QMouseEvent* event) {
    if (pointer_ && event->buttons().testFlag(Qt::LeftButton)) {
        const QPointF dragged = mapped(*pointer_, frame(), visible()) - mapped(event->position(), frame(), visible());
        navigate(viewport_.moved(dragged, wholeArea()));
    }
    pointer_ = event->position();
    update();
}

void HeatMap::mouseDoubleClickEvent(QMouseEvent* event) {
    const Picture::Cell* cell = cellAt(event->position());
    if (cell == nullptr || viewport_.zoom >= Viewport::deepest_zoom(wholeArea())) return navigate({});
    if (cell->row >= 0) zoomTo(cell->row, cell->column);
}

void HeatMap::leaveEvent(QEvent* /*event*/) {
    pointer_.reset();
    update();
}

}  // namespace shardwright::views
