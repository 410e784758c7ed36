#include "views/rank_mesh.h"

#include <QMouseEvent>
#include <QToolTip>
#include <algorithm>
#include <array>

#include "views/colors.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

constexpr auto tile_sides = std::to_array({38, 35, 32, 27, 22, 16, 12, 9, 6});
/// Tiles shrink until the mesh is no higher than this.
constexpr int usual_mesh_height = 220;
constexpr int least_labelled_side = 22;
constexpr int ranks_of_a_node = 8;

/// Null unless it has several places, and ranks tell them.
const SavedAxis* telling_axis(std::span<const SavedAxis> mesh, std::string_view name) {
    const auto axis = std::ranges::find(mesh, name, &SavedAxis::name);
    return axis != mesh.end() && axis->size > 1 && axis->stride > 0 ? &*axis : nullptr;
}

int place_on(const SavedAxis& axis, int rank) {
    return rank / axis.stride % axis.size;
}

}  // namespace

RankMesh::Arrangement RankMesh::Arrangement::of(int ranks, std::span<const SavedAxis> mesh) {
    Arrangement made;
    const SavedAxis* pipeline = telling_axis(mesh, "pp");
    made.stages.resize(pipeline != nullptr ? pipeline->size : 1);
    for (int rank = 0; rank < ranks; ++rank) {
        made.stages[pipeline != nullptr ? place_on(*pipeline, rank) : 0].ranks.push_back(rank);
    }
    for (int stage = 0; pipeline != nullptr && stage < pipeline->size; ++stage) {
        made.stages[stage].title = QString("pp %1").arg(stage);
    }
    const SavedAxis* tensor = telling_axis(mesh, "tp");
    made.group_size = tensor != nullptr && tensor->stride == 1 ? tensor->size : ranks_of_a_node;
    for (const char* name : {"ep", "dp", "fsdp", "cp"}) {
        const SavedAxis* axis = telling_axis(mesh, name);
        if (axis == nullptr) continue;
        if (tensor == nullptr) made.group_size = axis->stride;
        if (axis->stride % made.group_size != 0) continue;
        const std::vector<int>& first = made.stages.front().ranks;
        for (std::size_t i = 0; i < first.size(); i += static_cast<std::size_t>(made.group_size)) {
            made.groups << QString("%1 %2").arg(name).arg(place_on(*axis, first[i]));
        }
        break;
    }
    return made;
}

RankMesh::RankMesh(QWidget* parent) : QWidget(parent) {
    setAccessibleName(tr("Ranks"));
    setFocusPolicy(Qt::StrongFocus);
    QFont small = font();
    small.setPointSizeF(0.9 * small.pointSizeF());
    setFont(small);
}

void RankMesh::setArrangement(Arrangement arrangement, std::function<QString(int)> describe) {
    arrangement_ = std::move(arrangement);
    describe_ = std::move(describe);
    std::size_t ranks = 0;
    for (const Arrangement::Stage& stage : arrangement_.stages) ranks += stage.ranks.size();
    tiles_.assign(ranks, {});
    shades_.clear();
    highlighted_.reset();
    arrange();
}

void RankMesh::setShades(std::vector<Shade> shades) {
    shades_ = std::move(shades);
    update();
}

void RankMesh::setHighlighted(std::optional<int> rank) {
    highlighted_ = rank && !rectOf(*rank).isNull() ? rank : std::nullopt;
    setAccessibleDescription(highlighted_ && describe_ ? describe_(*highlighted_) : QString());
    update();
}

QRect RankMesh::rectOf(int rank) const {
    return rank >= 0 && rank < std::ssize(tiles_) ? tiles_[rank] : QRect();
}

Shade RankMesh::shadeOf(int rank) const {
    return rank >= 0 && rank < std::ssize(shades_) ? shades_[rank] : Shade{Shade::Kind::plain};
}

int RankMesh::placeStage(const Arrangement::Stage& stage, int side, int left, int top) {
    const int text = fontMetrics().height();
    const int pitch = side + (side > 12 ? 2 : 1);
    const int group_gap = side / 4 + 1;
    const int room = std::max(width() - left - 1, pitch);
    const int group = std::min(arrangement_.group_size, room / pitch);
    const int group_width = group * pitch + group_gap;
    const int per_line = (room + group_gap) / group_width * group;
    const auto count = static_cast<int>(stage.ranks.size());
    const QStringList& names = arrangement_.groups;
    // One line of names serves all stages, unless they wrap.
    const bool has_names = !names.isEmpty() && group == arrangement_.group_size &&
                           fontMetrics().horizontalAdvance(names.last()) < group_width &&
                           (count > per_line ? side >= least_labelled_side : &stage == arrangement_.stages.data());
    const int heading = has_names ? text + 2 : 0;
    for (int i = 0; i < count; ++i) {
        const int x = left + i % per_line / group * group_width + i % group * pitch;
        const int y = top + i / per_line * (pitch + heading);
        tiles_[stage.ranks[i]] = QRect(x, y + heading, side, side);
        if (has_names && i % group == 0) {
            labels_.push_back({QRect(x, y, group * pitch - 2, text), names.value(i / group)});
        }
    }
    const int height =
        std::max((count + per_line - 1) / per_line * (pitch + heading) - heading, stage.title.isEmpty() ? 0 : text);
    const bool has_remark = !stage.remark.isEmpty() && height >= 2 * text - 2;
    const int first = top + heading + std::max((std::min(height, pitch) - (has_remark ? 2 : 1) * text) / 2, 0) - 1;
    labels_.push_back({QRect(0, first, left, text), stage.title, true, Qt::AlignLeft});
    if (has_remark) labels_.push_back({QRect(0, first + text - 1, left, text), stage.remark, false, Qt::AlignLeft});
    return heading + height + group_gap / 2;
}

int RankMesh::placeTiles(int side) {
    labels_.clear();
    int left = 1;
    if (!arrangement_.stages.empty() && !arrangement_.stages.back().title.isEmpty()) {
        const Arrangement::Stage& last = arrangement_.stages.back();
        left = std::max(fontMetrics().horizontalAdvance(last.title), fontMetrics().horizontalAdvance(last.remark)) + 12;
    }
    int top = 1;
    for (const Arrangement::Stage& stage : arrangement_.stages) top += placeStage(stage, side, left, top);
    return top;
}

void RankMesh::arrange() {
    int needed = 0;
    for (const int side : tile_sides) {
        needed = placeTiles(side);
        // The titles of the stages take their room, however small the tiles are.
        const bool is_bound_by_titles = needed <= std::ssize(arrangement_.stages) * (fontMetrics().height() + 5);
        if (needed <= usual_mesh_height || is_bound_by_titles) break;
    }
    setFixedHeight(needed);
    update();
}

void RankMesh::resizeEvent(QResizeEvent* event) {
    if (event->size().width() != event->oldSize().width()) arrange();
}

void RankMesh::paintEvent(QPaintEvent* event) {
    QPainter painter(this);
    painter.setRenderHint(QPainter::Antialiasing);
    for (const Label& label : labels_) {
        if (!label.rect.intersects(event->rect())) continue;
        painter.setPen(color_of(label.is_title ? Tone::plain : Tone::muted, palette()));
        painter.drawText(label.rect, static_cast<int>(label.alignment) | Qt::TextDontClip, label.text);
    }
    if (tiles_.empty()) return;
    const int side = tiles_.front().width();
    const double radius = side >= least_labelled_side ? 4 : 0;
    const bool has_numbers =
        side >= std::max(least_labelled_side, fontMetrics().horizontalAdvance(QString::number(tiles_.size() - 1)) + 2);
    for (int rank = 0; rank < std::ssize(tiles_); ++rank) {
        if (!tiles_[rank].intersects(event->rect())) continue;
        const Shade shade = shadeOf(rank);
        shade.paint(painter, tiles_[rank], radius, palette());
        if (!has_numbers) continue;
        const bool is_quiet = shade.kind <= Shade::Kind::plain;
        painter.setPen(is_quiet ? color_of(Tone::muted, palette()) : ink_on(shade.color(palette())));
        painter.drawText(tiles_[rank], Qt::AlignCenter, QString::number(rank));
    }
    if (!highlighted_) return;
    painter.setBrush(Qt::NoBrush);
    painter.setPen(QPen(color_of(hasFocus() ? Tone::accent : Tone::plain, palette()), 2));
    painter.drawRoundedRect(tiles_[*highlighted_], radius, radius);
}

std::optional<int> RankMesh::rankAt(const QPoint& point) const {
    const auto tile = std::ranges::find_if(tiles_, [&](const QRect& any) { return any.contains(point); });
    return tile == tiles_.end() ? std::nullopt : std::optional(static_cast<int>(tile - tiles_.begin()));
}

void RankMesh::choose(std::optional<int> rank) {
    if (!rank || rectOf(*rank).isNull()) return;
    setHighlighted(rank);
    emit rankChosen(*rank);
}

void RankMesh::mousePressEvent(QMouseEvent* event) {
    choose(rankAt(event->position().toPoint()));
}

void RankMesh::keyPressEvent(QKeyEvent* event) {
    const int down = (event->key() == Qt::Key_Down ? 1 : 0) - (event->key() == Qt::Key_Up ? 1 : 0);
    const int across = (event->key() == Qt::Key_Right ? 1 : 0) - (event->key() == Qt::Key_Left ? 1 : 0);
    if (down == 0 && across == 0) return QWidget::keyPressEvent(event);
    if (!highlighted_) return choose(0);
    if (across != 0) return choose(*highlighted_ + across);
    const QRect from = tiles_[*highlighted_];
    for (QPoint at = from.center(); at.y() >= 0 && at.y() < height(); at.ry() += down * from.height() / 2) {
        if (const std::optional<int> rank = rankAt(at); rank && rank != highlighted_) return choose(rank);
    }
}

bool RankMesh::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip) return QWidget::event(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    const std::optional<int> rank = rankAt(help->pos());
    QToolTip::showText(help->globalPos(), rank && describe_ ? plain_tool_tip(describe_(*rank)) : QString(), this);
    return true;
}

}  // namespace shardwright::views
