#include "views/layer_grid.h"

#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>
#include <algorithm>
#include <cmath>
#include <set>

#include "views/color_map.h"
#include "views/colors.h"
#include "views/layer_name.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

constexpr double widest_cell = 44;
constexpr int gap = 10;
/// So that the least change can be told from none.
constexpr double faintest = 0.2;

QColor color_for(const LayerGrid::Cell& cell, double largest, const QPalette& palette) {
    if (!cell.change) return color_of(Tone::muted, palette);
    if (*cell.change == 0) return palette.color(QPalette::Window);
    return ColorMap(Coloring::with_sign, 1, palette)(faintest + (1 - faintest) * *cell.change / largest);
}

}  // namespace

LayerGrid::Arrangement LayerGrid::Arrangement::of(std::vector<Cell> cells) {
    std::vector<LayerName> names(cells.size());
    std::ranges::transform(cells, names.begin(), LayerName::of, &Cell::name);
    std::map<std::string, int, decltype(&natural_less)> rows(&natural_less);
    std::map<std::optional<std::int64_t>, int> columns;
    for (const LayerName& name : names) rows[name.module] = columns[name.layer] = 0;

    Arrangement grid;
    for (auto& [module, row] : rows) {
        row = static_cast<int>(grid.modules.size());
        grid.modules.push_back(module);
    }
    for (auto& [layer, column] : columns) {
        column = static_cast<int>(grid.layers.size());
        grid.layers.push_back(layer);
    }
    for (std::size_t i = 0; i < cells.size(); ++i) {
        const double change = cells[i].change.value_or(0);
        if (std::isfinite(change)) grid.largest = std::max(grid.largest, change);
        grid.cells[{rows[names[i].module], columns[names[i].layer]}] = std::move(cells[i]);
    }
    return grid;
}

LayerGrid::LayerGrid(QWidget* parent) : QWidget(parent) {
    setAccessibleName(tr("Change by layer and module"));
}

void LayerGrid::setArrangement(std::shared_ptr<const Arrangement> arrangement) {
    grid_ = std::move(arrangement);
    const auto longest = std::ranges::max_element(grid_->modules, {}, &std::string::size);
    widest_module_ = longest == grid_->modules.end() ? 0 : fontMetrics().horizontalAdvance(shown(*longest)) + 3 * gap;
    setMinimumHeight((static_cast<int>(grid_->modules.size()) + 1) * rowHeight() + gap);
    update();
}

void LayerGrid::setHighlighted(std::string name) {
    highlighted_ = std::move(name);
    update();
}

QRectF LayerGrid::rectAt(int row, int column) const {
    const double left = std::min(widest_module_, width() / 2);
    const double side = std::min((width() - left - gap) / static_cast<double>(grid_->layers.size()), widest_cell);
    return {left + column * side, (row + 1.0) * rowHeight(), side, static_cast<double>(rowHeight())};
}

QRectF LayerGrid::rectOf(std::string_view name) const {
    for (const auto& [place, cell] : grid_->cells) {
        if (cell.name == name) return rectAt(place.first, place.second);
    }
    return {};
}

const LayerGrid::Cell* LayerGrid::cellAt(const QPointF& point) const {
    if (grid_->cells.empty()) return nullptr;
    const QRectF first = rectAt(0, 0);
    const auto found = grid_->cells.find({static_cast<int>(std::floor((point.y() - first.top()) / first.height())),
                                          static_cast<int>(std::floor((point.x() - first.left()) / first.width()))});
    return found == grid_->cells.end() ? nullptr : &found->second;
}

void LayerGrid::paintHeadings(QPainter& painter) const {
    painter.setPen(color_of(Tone::muted, palette()));
    const QRectF corner(0, 0, rectAt(0, 0).left() - gap, rowHeight());
    painter.drawText(
        corner, Qt::AlignRight | Qt::AlignVCenter,
        grid_->largest > 0 ? tr("Relative L2, up to %1, by layer").arg(number_text(grid_->largest)) : tr("Layer"));
    const double room = fontMetrics().horizontalAdvance(QString::number(grid_->layers.back().value_or(0))) + 4;
    const auto stride = static_cast<int>(std::ceil(room / std::max(rectAt(0, 0).width(), 0.01)));
    for (int column = 0; column < std::ssize(grid_->layers); column += stride) {
        const std::optional<std::int64_t> layer = grid_->layers[column];
        painter.drawText(rectAt(-1, column), Qt::AlignCenter | Qt::TextDontClip, layer ? QString::number(*layer) : "–");
    }
}

void LayerGrid::paintEvent(QPaintEvent* event) {
    if (grid_->cells.empty()) return;
    QPainter painter(this);
    paintHeadings(painter);
    const int first = std::max(event->rect().top() / rowHeight() - 1, 0);
    const int end = std::min(event->rect().bottom() / rowHeight() + 1, static_cast<int>(grid_->modules.size()));
    painter.setPen(color_of(Tone::plain, palette()));
    for (int row = first; row < end; ++row) {
        const QRectF label(0, rectAt(row, 0).top(), rectAt(row, 0).left() - gap, rowHeight());
        painter.drawText(label, Qt::AlignRight | Qt::AlignVCenter,
                         fontMetrics().elidedText(shown(grid_->modules[row]), Qt::ElideMiddle, qRound(label.width())));
    }
    for (auto at = grid_->cells.lower_bound({first, 0}); at != grid_->cells.end() && at->first.first < end; ++at) {
        const QRectF whole = rectAt(at->first.first, at->first.second);
        const QRectF rect = whole.adjusted(0, 0, whole.width() > 4 ? -2 : 0, -2);
        painter.fillRect(rect, color_for(at->second, grid_->largest, palette()));
        if (at->second.name == highlighted_) painter.drawRect(rect);
    }
}

void LayerGrid::mousePressEvent(QMouseEvent* event) {
    if (const Cell* cell = cellAt(event->position())) emit tensorClicked(cell->name);
}

bool LayerGrid::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip) return QWidget::event(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    QString text;
    if (const Cell* cell = cellAt(help->pos())) {
        const QString size =
            cell->change == 0.0 ? tr("equal") : tr("relative L2 %1").arg(number_text(cell->change.value_or(0)));
        text = plain_tool_tip(shown(cell->name) + '\n' + (cell->change ? size : tr("differs")));
    }
    QToolTip::showText(help->globalPos(), text, this);
    return true;
}

}  // namespace shardwright::views
