#include "views/layer_grid.h"

#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>
#include <algorithm>
#include <cmath>

#include "views/color_map.h"
#include "views/colors.h"
#include "views/layer_name.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

constexpr double widest_cell = 44;
constexpr int cell_gap = 10;
constexpr int heading_rows = 2;  ///< The legend, and the layers' numbers.
/// So that the least change can be told from none.
constexpr double faintest = 0.2;

QColor color_for(const LayerGrid::Cell& cell, double largest, const QPalette& palette) {
    if (!cell.change) return color_of(Tone::muted, palette);
    if (*cell.change == 0) return with_alpha(palette.color(QPalette::Mid), 150);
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
    setFocusPolicy(Qt::StrongFocus);
}

void LayerGrid::setArrangement(std::shared_ptr<const Arrangement> arrangement) {
    grid_ = std::move(arrangement);
    highlighted_.reset();
    const auto longest = std::ranges::max_element(grid_->modules, {}, &std::string::size);
    widest_module_ =
        longest == grid_->modules.end() ? 0 : fontMetrics().horizontalAdvance(shown(*longest)) + 3 * cell_gap;
    setMinimumHeight((static_cast<int>(grid_->modules.size()) + heading_rows) * rowHeight() + cell_gap);
    update();
}

void LayerGrid::setHighlighted(std::string_view name) {
    highlighted_ = placeOf(name);
    setAccessibleDescription(shown(name));
    update();
}

QRectF LayerGrid::rectAt(int row, int column) const {
    const double left = std::min(widest_module_, width() / 2);
    const double side = std::min((width() - left - cell_gap) / static_cast<double>(grid_->layers.size()), widest_cell);
    return {left + column * side, static_cast<double>(row + heading_rows) * rowHeight(), side,
            static_cast<double>(rowHeight())};
}

std::optional<LayerGrid::Place> LayerGrid::placeOf(std::string_view name) const {
    for (const auto& [place, cell] : grid_->cells) {
        if (cell.name == name) return place;
    }
    return std::nullopt;
}

QRectF LayerGrid::rectOf(std::string_view name) const {
    const std::optional<Place> place = placeOf(name);
    return place ? rectAt(place->first, place->second) : QRectF();
}

const LayerGrid::Cell* LayerGrid::cellAt(const QPointF& point) const {
    if (grid_->cells.empty()) return nullptr;
    const QRectF first = rectAt(0, 0);
    const auto found = grid_->cells.find({static_cast<int>(std::floor((point.y() - first.top()) / first.height())),
                                          static_cast<int>(std::floor((point.x() - first.left()) / first.width()))});
    return found == grid_->cells.end() ? nullptr : &found->second;
}

void LayerGrid::paintLegend(QPainter& painter) const {
    const double side = fontMetrics().ascent();
    QPointF at(rectAt(0, 0).left(), (rowHeight() - side) / 2);
    const auto explain = [&](const std::vector<std::optional<double>>& changes, const QString& meaning) {
        for (const std::optional<double>& change : changes) {
            painter.fillRect(QRectF(at, QSizeF(side, side)), color_for({{}, change}, grid_->largest, palette()));
            at.rx() += side;
        }
        painter.drawText(QRectF(at.x() + cell_gap / 2.0, 0, width(), rowHeight()), Qt::AlignVCenter, meaning);
        at.rx() += fontMetrics().horizontalAdvance(meaning) + 2 * cell_gap;
    };
    explain({0}, tr("equal"));
    if (const double most = grid_->largest; most > 0) {
        explain({most / 100, most / 3, 2 * most / 3, most}, tr("relative L2, up to %1").arg(number_text(most)));
    }
    explain({NAN}, tr("not finite"));
    explain({std::nullopt}, tr("differs otherwise"));
}

void LayerGrid::paintHeadings(QPainter& painter) const {
    painter.setPen(color_of(Tone::muted, palette()));
    paintLegend(painter);
    painter.drawText(QRectF(0, rowHeight(), rectAt(0, 0).left() - cell_gap, rowHeight()),
                     Qt::AlignRight | Qt::AlignVCenter, tr("Layer"));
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
    const int first = std::max(event->rect().top() / rowHeight() - heading_rows, 0);
    const int end = std::min(event->rect().bottom() / rowHeight() + 1, static_cast<int>(grid_->modules.size()));
    painter.setPen(color_of(Tone::plain, palette()));
    for (int row = first; row < end; ++row) {
        const QRectF label(0, rectAt(row, 0).top(), rectAt(row, 0).left() - cell_gap, rowHeight());
        painter.drawText(label, Qt::AlignRight | Qt::AlignVCenter,
                         fontMetrics().elidedText(shown(grid_->modules[row]), Qt::ElideMiddle, qRound(label.width())));
    }
    for (auto at = grid_->cells.lower_bound({first, 0}); at != grid_->cells.end() && at->first.first < end; ++at) {
        const QRectF whole = rectAt(at->first.first, at->first.second);
        const QRectF rect = whole.adjusted(0, 0, whole.width() > 4 ? -2 : 0, -2);
        painter.fillRect(rect, color_for(at->second, grid_->largest, palette()));
    }
    if (!highlighted_) return;
    painter.setPen(QPen(color_of(hasFocus() ? Tone::accent : Tone::plain, palette()), 2));
    painter.drawRect(rectAt(highlighted_->first, highlighted_->second).adjusted(-1, -1, -1, -1));
}

void LayerGrid::mousePressEvent(QMouseEvent* event) {
    if (const Cell* cell = cellAt(event->position())) emit tensorChosen(cell->name);
}

void LayerGrid::keyPressEvent(QKeyEvent* event) {
    const int down = (event->key() == Qt::Key_Down ? 1 : 0) - (event->key() == Qt::Key_Up ? 1 : 0);
    const int across = (event->key() == Qt::Key_Right ? 1 : 0) - (event->key() == Qt::Key_Left ? 1 : 0);
    if (grid_->cells.empty() || (down == 0 && across == 0)) return QWidget::keyPressEvent(event);
    auto next = grid_->cells.begin();
    if (highlighted_ && across != 0) {
        next = grid_->cells.find(*highlighted_);
        if (across < 0 && next == grid_->cells.begin()) return;
        std::advance(next, across);
    } else if (highlighted_) {
        // Every row has a cell, though maybe none in this column or to its right.
        const int row = std::clamp(highlighted_->first + down, 0, static_cast<int>(grid_->modules.size()) - 1);
        next = grid_->cells.lower_bound({row, highlighted_->second});
        if (next == grid_->cells.end() || next->first.first != row) --next;
    }
    if (next != grid_->cells.end()) emit tensorChosen(next->second.name);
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
