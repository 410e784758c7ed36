#include "views/heat_map.h"

#include <algorithm>
#include <cmath>

#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

/// In pixels. A single odd cell must catch the eye.
constexpr double least_cell_side = 3;
/// More could not be painted between two moves of the mouse.
constexpr int most_cells_a_side = 256;
constexpr double tallest_row = 64;
constexpr QMarginsF margins(1, 10, 0, 4);
constexpr double rank_margin = 34;
constexpr double widest_log_range = 1e12;

/// A picture holds doubles, which are not all that an element can be.
QString value_text(double value, DType dtype) {
    const NumberKind kind = kind_of(dtype);
    if (kind == NumberKind::complex) return HeatMap::tr(" has the magnitude %1").arg(number_text(value, 7));
    if (kind == NumberKind::packed) return HeatMap::tr(" is the byte %1").arg(exact_text(value));
    return (kind != NumberKind::floating && std::abs(value) >= 0x1p53 ? " ≈ " : " = ") + exact_text(value);
}

QString rank_text(int rank, std::span<const SavedAxis> mesh) {
    if (rank == unknown_rank) return HeatMap::tr("shard");
    QStringList places;
    for (const auto& [axis, place] : coordinates_of(rank, mesh)) {
        places << shown(axis) + ' ' + QString::number(place);
    }
    return HeatMap::tr("rank %1").arg(rank) + (places.isEmpty() ? "" : " (" + places.join(", ") + ")") + " ·";
}

}  // namespace

HeatMap::HeatMap(QWidget* parent) : QWidget(parent) {
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Expanding);
    setMouseTracking(true);
    setFocusPolicy(Qt::StrongFocus);
    setAccessibleName(tr("Heat map"));
    setAccessibleDescription(
        tr("Plus and minus zoom, the arrows move, Enter goes to the largest element, Home shows all"));
}

void HeatMap::setPlane(const Plane& plane, const Tensor& tensor, std::vector<SavedAxis> mesh) {
    if (volume(plane.box.shape) == 0) return setMessage(tr("No elements"));
    setMessage({});
    plane_ = plane;
    dtype_ = tensor.dtype;
    mesh_ = std::move(mesh);
    for (const Shard& shard : tensor.source->shards()) {
        // A damaged index may hold boxes that are no part of the tensor.
        if (shard.box.axes() != plane.box.axes()) continue;
        if (const auto part = intersect(shard.box, plane.box)) patches_.push_back({plane.area_of(*part), shard});
    }
    emit pictureWanted();
}

void HeatMap::setPicture(Picture picture) {
    picture_ = std::move(picture);
    redraw();
    emit pictureChanged();
}

void HeatMap::setMessage(const QString& text, Tone tone) {
    plane_.reset();
    patches_.clear();
    marked_.reset();
    message_ = text;
    message_tone_ = tone;
    setPicture({});
}

void HeatMap::setColoring(Coloring coloring) {
    coloring_ = coloring;
    redraw();
}

void HeatMap::setLeastLimit(double limit) {
    if (std::exchange(least_limit_, limit) != limit) redraw();
}

void HeatMap::setRoomForRanks(bool is_needed) {
    leaves_room_for_ranks_ = is_needed;
    redraw();
}

void HeatMap::setRoomForCells(const std::optional<Dims>& room) {
    if (std::exchange(given_room_, room) != room) emit pictureWanted();
}

void HeatMap::setViewport(const Viewport& viewport) {
    const Box before = visibleArea();
    viewport_ = viewport;
    redraw();
    if (visibleArea() != before) emit pictureWanted();
}

Box HeatMap::wholeArea() const {
    return plane_ ? plane_->area() : Box::whole({1, 1});
}

Box HeatMap::visibleArea() const {
    return intersect(area_under(visible()), wholeArea()).value_or(wholeArea());
}

QRectF HeatMap::frame() const {
    const bool has_ranks = leaves_room_for_ranks_ || (!patches_.empty() && patches_.front().shard.rank != unknown_rank);
    QRectF frame = QRectF(rect()).marginsRemoved(margins).adjusted(
        has_ranks ? rank_margin : 0, 0, -HeatScene::room_for_scale(font()), -fontMetrics().height());
    frame.setHeight(std::clamp(frame.height(), 1.0, tallest_row * static_cast<double>(wholeArea().shape[0])));
    return frame;
}

Dims HeatMap::roomForCells() const {
    if (given_room_) return *given_room_;
    const QSize room = (frame().size() / least_cell_side).toSize().boundedTo({most_cells_a_side, most_cells_a_side});
    return {room.height(), room.width()};
}

QPointF HeatMap::pointOf(std::int64_t row, std::int64_t column) const {
    return mapped(rect_of({{row, column}, {1, 1}}).center(), visible(), frame());
}

const Picture::Cell* HeatMap::cellAt(const QPointF& point) const {
    if (!frame().contains(point)) return nullptr;
    const Dims at = area_under({mapped(point, frame(), visible()), QSizeF(0, 0)}).origin;
    return picture_.cell_at(at[0], at[1]);
}

QStringList HeatMap::describe(const QPointF& point) const {
    const Picture::Cell* cell = cellAt(point);
    if (cell == nullptr || !plane_) return {};
    if (cell->row < 0) return {tr("Cannot be read")};
    const Box element{{cell->row, cell->column}, {1, 1}};
    QStringList lines{index_text(plane_->box_of(element).origin) + value_text(cell->value, dtype_)};
    const auto patch = std::ranges::find_if(
        patches_, [&](const ShardPatch& candidate) { return intersect(candidate.area, element).has_value(); });
    if (patch != patches_.end()) {
        lines << rank_text(patch->shard.rank, mesh_) + " " + shown(format_box(patch->shard.box))
              << shown(patch->shard.file->name());
    }
    return lines;
}

QString HeatMap::caption() const {
    if (picture_.cells.empty()) return tr("Reading…");
    if (!picture_.is_exact) return tr("A first look. Reading all of it…");
    QStringList parts;
    if (!picture_.unreadable.empty()) parts << tr("Hatched: cannot be read");
    if (marked_ && volume(picture_.block) == 1) {
        const QStringList lines = describe(pointOf(marked_->origin[0], marked_->origin[1]));
        if (!lines.isEmpty()) return lines.join(" · ");
    }
    if (plane_ && visibleArea() != wholeArea()) parts << shown(format_box(plane_->box_of(visibleArea())));
    if (volume(picture_.block) > 1) parts << tr("largest of each %1").arg(shown(format_shape(picture_.block)));
    if (coloring_ == Coloring::logarithmic) parts << tr("log scale");
    if (parts.isEmpty() && hasFocus()) parts << tr("+ and − zoom, Home shows all");
    return parts.join(" · ");
}

ColorMap HeatMap::colors() const {
    const double limit = std::max(least_limit_, picture_.largest_finite());
    double least = limit;
    for (const Picture::Cell& cell : picture_.cells) {
        if (cell.value != 0 && std::abs(cell.value) < least) least = std::abs(cell.value);
    }
    // The least is halved so that it can be told from zero.
    return {coloring_, limit, palette(), std::max(least / 2, limit / widest_log_range)};
}

void HeatMap::redraw() {
    drawn_ = {};
    update();
}

void HeatMap::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    if (!plane_) {
        painter.setPen(color_of(message_tone_, palette()));
        painter.drawText(rect().adjusted(16, 8, -16, -8), Qt::AlignCenter | Qt::TextWordWrap, message_);
        return;
    }
    if (drawn_.isNull() || drawn_.devicePixelRatio() != devicePixelRatio()) {
        drawn_ = QPixmap(size() * devicePixelRatio());
        drawn_.setDevicePixelRatio(devicePixelRatio());
        drawn_.fill(palette().color(QPalette::Base));
        QPainter canvas(&drawn_);
        canvas.setFont(font());
        HeatScene{picture_, patches_, colors(), palette(), visible(), frame()}.paint(canvas);
    }
    painter.drawPixmap(0, 0, drawn_);
    if (marked_) paintMark(painter, *marked_);
    painter.setPen(color_of(picture_.unreadable.empty() ? Tone::muted : Tone::bad, palette()));
    const QRectF below(frame().left(), frame().bottom() + 4, width() - frame().left(), fontMetrics().height());
    painter.drawText(below, fontMetrics().elidedText(caption(), Qt::ElideRight, qRound(below.width())));
    if (pointer_) paintCard(painter, *pointer_);
}

void HeatMap::paintMark(QPainter& painter, const Box& element) const {
    const QRectF rect = rect_of(element);
    const QRectF placed(mapped(rect.topLeft(), visible(), frame()), mapped(rect.bottomRight(), visible(), frame()));
    if (volume(picture_.block) > 1 || !placed.intersects(frame())) return;
    painter.setPen(QPen(color_of(Tone::plain, palette()), 2, Qt::SolidLine, Qt::SquareCap, Qt::MiterJoin));
    painter.drawRect(placed & frame());
}

void HeatMap::paintCard(QPainter& painter, const QPointF& point) const {
    constexpr int padding = 8;
    constexpr int distance = 14;
    QStringList lines = describe(point);
    if (lines.isEmpty()) return;
    for (QString& line : lines) line = fontMetrics().elidedText(line, Qt::ElideMiddle, width() - 2 * padding);
    const QString text = lines.join('\n');
    QRectF card(point + QPointF(distance, distance), fontMetrics().size(0, text) + QSize(2 * padding, 2 * padding));
    if (card.bottom() > height()) card.moveTop(std::max(0.0, point.y() - distance - card.height()));
    if (card.right() > width()) card.moveRight(width());
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(QColor(0x4a515d));
    painter.setBrush(QColor(0x1f2430));
    painter.drawRoundedRect(card, 5, 5);
    painter.setPen(Qt::white);
    painter.drawText(card.adjusted(padding, padding, 0, 0), text);
}

void HeatMap::resizeEvent(QResizeEvent* /*event*/) {
    redraw();
    emit pictureWanted();
}

void HeatMap::changeEvent(QEvent* event) {
    redraw();
    QWidget::changeEvent(event);
}

}  // namespace shardwright::views
