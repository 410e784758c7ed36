#include "views/shard_map.h"

#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>
#include <algorithm>
#include <numeric>
#include <set>

#include "views/colors.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

/// A tensor is drawn in its own proportions, but never so thin that its shards cannot be labelled.
constexpr double max_aspect = 2.5;
constexpr double vector_height = 72;

QString rank_label(int rank) {
    return rank < 0 ? QString() : QString("r%1").arg(rank);
}

}  // namespace

ShardMap::ShardMap(QWidget* parent) : QWidget(parent) {
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Expanding);
    setAccessibleName(tr("Shard map"));
}

void ShardMap::setShards(Dims shape, std::vector<MappedShard> shards) {
    shape_ = std::move(shape);
    shards_ = std::move(shards);
    // A damaged index may hold boxes that are no part of the tensor. They keep their places, but are not drawn.
    for (MappedShard& shard : shards_) {
        if (!lies_inside(shard.box, shape_)) shard.box = Box::whole({0});
    }
    highlighted_.reset();
    chooseAxes();
    update();
}

void ShardMap::setHighlighted(std::optional<std::size_t> shard) {
    highlighted_ = shard && *shard < shards_.size() ? shard : std::nullopt;
    update();
}

void ShardMap::chooseAxes() {
    std::vector<std::set<std::int64_t>> cuts(shape_.size());
    for (const MappedShard& shard : shards_) {
        if (volume(shard.box.shape) == 0) continue;
        for (std::size_t axis = 0; axis < shape_.size(); ++axis) cuts[axis].insert(shard.box.origin[axis]);
    }
    std::vector<std::size_t> axes(shape_.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::stable_sort(axes, std::greater(), [&](std::size_t a) { return std::pair(cuts[a].size(), shape_[a]); });
    axes.resize(std::min<std::size_t>(axes.size(), 2));
    std::ranges::sort(axes);
    down_axis_ = axes.size() == 2 ? std::optional(axes.front()) : std::nullopt;
    across_axis_ = axes.empty() ? std::nullopt : std::optional(axes.back());
}

QRectF ShardMap::area() const {
    const QRectF room = QRectF(rect()).adjusted(2, 2, -2, -fontMetrics().height() - 10);
    QSizeF size(across_axis_ ? room.width() : vector_height, std::min(room.height(), vector_height));
    if (down_axis_ && across_axis_) {
        const double aspect = static_cast<double>(shape_[*across_axis_]) /
                              static_cast<double>(std::max<std::int64_t>(shape_[*down_axis_], 1));
        size = QSizeF(std::clamp(aspect, 1 / max_aspect, max_aspect), 1).scaled(room.size(), Qt::KeepAspectRatio);
    }
    QRectF whole({}, size);
    whole.moveCenter(room.center());
    return whole.toRect();
}

Dims ShardMap::planeOrigin() const {
    const bool has_plane = highlighted_ && volume(shards_[*highlighted_].box.shape) > 0;
    return has_plane ? shards_[*highlighted_].box.origin : Dims(shape_.size(), 0);
}

std::optional<QRectF> ShardMap::rectOf(const Box& box, const QRectF& whole, const Dims& origin) const {
    if (volume(box.shape) == 0) return std::nullopt;
    QRectF rect = whole;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        const double from = static_cast<double>(box.origin[axis]) / static_cast<double>(shape_[axis]);
        const double to = static_cast<double>(box.end(axis)) / static_cast<double>(shape_[axis]);
        if (axis == down_axis_) {
            rect.setTop(whole.top() + from * whole.height());
            rect.setBottom(whole.top() + to * whole.height());
        } else if (axis == across_axis_) {
            rect.setLeft(whole.left() + from * whole.width());
            rect.setRight(whole.left() + to * whole.width());
        } else if (origin[axis] < box.origin[axis] || origin[axis] >= box.end(axis)) {
            return std::nullopt;
        }
    }
    return rect;
}

std::optional<std::size_t> ShardMap::shardAt(const QPointF& point) const {
    const QRectF whole = area();
    const Dims origin = planeOrigin();
    for (std::size_t i = 0; i < shards_.size(); ++i) {
        if (const auto rect = rectOf(shards_[i].box, whole, origin); rect && rect->contains(point)) return i;
    }
    return std::nullopt;
}

QString ShardMap::caption() const {
    if (!across_axis_) return tr("scalar");
    if (!down_axis_) return tr("%1 elements").arg(count_text(shape_.front()));
    if (shape_.size() == 2) return tr("%1 rows × %2 columns").arg(count_text(shape_[0]), count_text(shape_[1]));
    const Dims origin = planeOrigin();
    QStringList index;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        index << (axis == down_axis_ || axis == across_axis_ ? ":" : QString::number(origin[axis]));
    }
    return tr("[%1] of %2").arg(index.join(", "), shown(format_shape(shape_)));
}

void ShardMap::paintShard(QPainter& painter, const MappedShard& shard, const QRectF& rect) const {
    const QColor color = rank_color(shard.rank);
    const bool has_room_for_border = std::min(rect.width(), rect.height()) > 4;
    if (has_room_for_border) painter.fillRect(rect.toAlignedRect(), palette().base());
    painter.fillRect(has_room_for_border ? rect.adjusted(0.75, 0.75, -0.75, -0.75) : rect, color);
    const QString rank = rank_label(shard.rank);
    const QString shape = shown(format_shape(shard.box.shape));
    for (const QString& label : {(rank + '\n' + shape).trimmed(), (rank + "  " + shape).trimmed(), rank}) {
        const QSize needed = fontMetrics().size(0, label);
        if (needed.width() + 6 > rect.width() || needed.height() > rect.height()) continue;
        painter.setPen(ink_on(color));
        painter.drawText(rect, Qt::AlignCenter, label);
        return;
    }
}

void ShardMap::paintEvent(QPaintEvent* /*event*/) {
    if (shards_.empty()) return;
    QPainter painter(this);
    painter.setRenderHint(QPainter::Antialiasing);
    const QRectF whole = area();
    const Dims origin = planeOrigin();
    // Hatching shows through where no shard lies.
    painter.fillRect(whole, QBrush(with_alpha(color_of(Tone::muted, palette()), 90), Qt::BDiagPattern));
    for (const MappedShard& shard : shards_) {
        if (const auto rect = rectOf(shard.box, whole, origin)) paintShard(painter, shard, *rect);
    }
    if (const auto rect = highlighted_ ? rectOf(shards_[*highlighted_].box, whole, origin) : std::nullopt) {
        painter.setPen(QPen(color_of(Tone::plain, palette()), 2));
        painter.drawRect(*rect);
    }
    painter.setPen(color_of(Tone::muted, palette()));
    const QString said = caption();
    painter.drawText(QRectF(0, whole.bottom() + 6, width(), fontMetrics().height()), Qt::AlignCenter,
                     fontMetrics().horizontalAdvance(said) <= width() ? said : said.section(" of ", 0, 0));
}

void ShardMap::mousePressEvent(QMouseEvent* event) {
    if (const auto shard = shardAt(event->position())) emit shardClicked(static_cast<int>(*shard));
}

bool ShardMap::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip) return QWidget::event(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    QString text;
    if (const auto index = shardAt(help->pos())) {
        const MappedShard& shard = shards_[*index];
        const QString rank = shard.rank < 0 ? QString() : tr("rank %1 · ").arg(shard.rank);
        text = plain_tool_tip(shown(format_box(shard.box)) + '\n' + rank + shown(shard.file));
    }
    QToolTip::showText(help->globalPos(), text, this);
    return true;
}

}  // namespace shardwright::views
