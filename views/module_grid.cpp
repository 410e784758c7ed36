#include "views/module_grid.h"

#include <QMouseEvent>
#include <QToolTip>
#include <algorithm>
#include <cmath>

#include "views/colors.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

constexpr double widest_grid_cell = 56;
constexpr int module_label_gap = 8;
/// More parts than this are drawn as thin lines, of which only some have a label.
constexpr std::size_t most_full_parts = 16;
constexpr int thin_line = 5;
constexpr int thin_lines_per_label = 4;
/// Measuring text is slow, and a label that does not fit only loses its start.
constexpr std::size_t most_labels_measured = 200;

}  // namespace

ModuleGrid::ModuleGrid(QWidget* parent) : QWidget(parent) {
    setAccessibleName(tr("Modules by layer"));
    setFocusPolicy(Qt::StrongFocus);
}

void ModuleGrid::setTable(std::shared_ptr<const ModuleTable> table, std::function<QString(std::size_t)> describe) {
    table_ = table ? std::move(table) : std::make_shared<ModuleTable>();
    describe_ = std::move(describe);
    if (highlighted_ >= table_->positions.size()) highlighted_.reset();
    widest_label_ = 0;
    for (const ModuleTable::Row& row :
         std::span(table_->rows).first(std::min(table_->rows.size(), most_labels_measured))) {
        const QString label = (row.parts.empty() ? "" : "▸ ") + shown(row.label);
        widest_label_ = std::max(widest_label_, fontMetrics().horizontalAdvance(label) + module_label_gap + 2);
    }
    arrange();
}

void ModuleGrid::setLegend(std::vector<LegendEntry> legend) {
    legend_ = std::move(legend);
    update();
}

void ModuleGrid::setHighlighted(std::optional<std::size_t> entry) {
    highlighted_ = entry < table_->positions.size() ? entry : std::nullopt;
    setAccessibleDescription(highlighted_ && describe_ ? describe_(*highlighted_) : QString());
    update();
}

void ModuleGrid::arrange() {
    lines_.clear();
    int top = rowHeight();
    const auto add = [&](const ModuleTable::Row& content, int row, int part, int height) {
        lines_.push_back({&content, row, part, top, height});
        top += height;
    };
    for (int row = 0; row < std::ssize(table_->rows); ++row) {
        const ModuleTable::Row& whole = table_->rows[row];
        add(whole, row, -1, rowHeight());
        if (whole.parts.empty() || !unfolded_.contains(whole.label)) continue;
        const int height = whole.parts.size() > most_full_parts ? thin_line : rowHeight() - 5;
        top += thin_line;
        for (int part = 0; part < std::ssize(whole.parts); ++part) add(whole.parts[part], row, part, height);
        top += thin_line;
    }
    setFixedHeight(lines_.empty() ? 0 : top + rowHeight() + 2);
    update();
}

void ModuleGrid::fold(int row) {
    if (!unfolded_.insert(table_->rows[row].label).second) unfolded_.erase(table_->rows[row].label);
    arrange();
}

int ModuleGrid::labelsWidth() const {
    constexpr int roomy_cell = 12;
    return std::min(widest_label_, std::max(2 * width() / 5, width() - table_->columns * roomy_cell));
}

QRectF ModuleGrid::rectAt(const Line& line, int column) const {
    const double side = std::min(static_cast<double>(width() - labelsWidth() - 1) / table_->columns, widest_grid_cell);
    const double left = std::round(labelsWidth() + column * side);
    const double right = std::max(std::round(labelsWidth() + (column + 1) * side) - (side > 5 ? 1 : 0), left + 1);
    return {left, static_cast<double>(line.top), right - left, line.height - 1.0};
}

const ModuleGrid::Line* ModuleGrid::lineAt(double y) const {
    const auto line = std::ranges::partition_point(lines_, [&](const Line& any) { return any.top + any.height <= y; });
    return line == lines_.end() || y < line->top ? nullptr : &*line;
}

const ModuleGrid::Line& ModuleGrid::lineOf(std::size_t entry) const {
    const ModuleTable::Position& position = table_->positions[entry];
    const auto row = std::ranges::lower_bound(lines_, position.row, {}, &Line::row);
    return unfolded_.contains(row->content->label) ? row[position.part + 1] : *row;
}

QRectF ModuleGrid::rectOf(std::size_t entry) const {
    return entry < table_->positions.size() ? rectAt(lineOf(entry), table_->positions[entry].column) : QRectF();
}

const ModuleTable::Cell* ModuleGrid::cellAt(const QPointF& point) const {
    const Line* line = lineAt(point.y());
    if (line == nullptr) return nullptr;
    const auto cell = std::ranges::find_if(line->content->cells, [&](const ModuleTable::Cell& any) {
        return rectAt(*line, any.column).adjusted(0, 0, 1, 1).contains(point);
    });
    return cell == line->content->cells.end() ? nullptr : &*cell;
}

void ModuleGrid::paintLayers(QPainter& painter) const {
    if (table_->layers.empty()) return;
    const Line heading{nullptr, 0, -1, 0, rowHeight()};
    const double side = (rectAt(heading, table_->columns).left() - labelsWidth()) / table_->columns;
    const double room = painter.fontMetrics().horizontalAdvance(QString::number(table_->layers.back())) + 10;
    int stride = 1;
    while (stride < table_->columns && stride * side < room) stride *= 2;
    painter.drawText(QRectF(0, 0, labelsWidth() - module_label_gap, rowHeight()), Qt::AlignRight | Qt::AlignVCenter,
                     tr("layer"));
    for (int column = 0; column < table_->columns; column += stride) {
        const QRectF rect = rectAt(heading, column);
        if (rect.center().x() + room / 2 - 5 > width()) break;
        painter.drawText(rect, Qt::AlignCenter | Qt::TextDontClip, QString::number(table_->layers[column]));
    }
}

void ModuleGrid::paintLine(QPainter& painter, const Line& line) const {
    const ModuleTable::Row& row = *line.content;
    if (line.height > thin_line || line.part % thin_lines_per_label == 0) {
        const QString arrow = row.parts.empty() ? "" : unfolded_.contains(row.label) ? "▾ " : "▸ ";
        const QRectF room(0, line.top, labelsWidth() - module_label_gap, line.height - 1);
        const int width = qRound(room.width()) - fontMetrics().horizontalAdvance(arrow);
        painter.setPen(color_of(line.part < 0 ? Tone::plain : Tone::muted, palette()));
        painter.drawText(room, Qt::AlignRight | Qt::AlignVCenter | Qt::TextDontClip,
                         arrow + fontMetrics().elidedText(shown(row.label), Qt::ElideLeft, width));
    }
    // Cells of under a pixel overlap, and none must hide the gravest.
    const ModuleTable::Cell* gravest = nullptr;
    for (const ModuleTable::Cell& cell : row.cells) {
        cell.shade.paint(painter, rectAt(line, cell.column), 0, palette());
        if (gravest == nullptr || cell.shade.is_graver_than(gravest->shade)) gravest = &cell;
    }
    if (gravest != nullptr) gravest->shade.paint(painter, rectAt(line, gravest->column), 0, palette());
}

void ModuleGrid::paintEvent(QPaintEvent* event) {
    if (lines_.empty()) return;
    QPainter painter(this);
    const int top = event->rect().top() - rowHeight();
    for (auto line = std::ranges::lower_bound(lines_, top, {}, &Line::top);
         line != lines_.end() && line->top <= event->rect().bottom() + rowHeight(); ++line) {
        paintLine(painter, *line);
    }
    QFont small = font();
    small.setPointSizeF(0.9 * small.pointSizeF());
    painter.setFont(small);
    painter.setPen(color_of(Tone::muted, palette()));
    paintLayers(painter);
    paint_legend(painter, QRectF(0, height() - rowHeight(), width(), rowHeight()), legend_, palette());
    if (!highlighted_) return;
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setBrush(Qt::NoBrush);
    painter.setPen(QPen(color_of(hasFocus() ? Tone::accent : Tone::plain, palette()), 2));
    painter.drawRoundedRect(rectOf(*highlighted_), 2, 2);
}

void ModuleGrid::choose(std::size_t entry) {
    setHighlighted(entry);
    emit entryChosen(entry);
}

void ModuleGrid::mousePressEvent(QMouseEvent* event) {
    if (const ModuleTable::Cell* cell = cellAt(event->position())) return choose(cell->entry);
    const Line* line = lineAt(event->position().y());
    if (line != nullptr && !line->content->parts.empty() && event->position().x() < labelsWidth()) fold(line->row);
}

void ModuleGrid::mouseDoubleClickEvent(QMouseEvent* event) {
    if (const ModuleTable::Cell* cell = cellAt(event->position())) emit entryActivated(cell->entry);
}

void ModuleGrid::step(int down, int across) {
    if (!highlighted_) return choose(lines_.front().content->cells.front().entry);
    std::ptrdiff_t at = &lineOf(*highlighted_) - lines_.data() + down;
    // The cells of an unfolded row are those of its parts.
    const auto is_unfolded = [&](const Line& line) {
        return !line.content->parts.empty() && unfolded_.contains(line.content->label);
    };
    if (at >= 0 && at < std::ssize(lines_) && is_unfolded(lines_[at])) at += down;
    if (at < 0 || at >= std::ssize(lines_)) return;
    const std::vector<ModuleTable::Cell>& cells = lines_[at].content->cells;
    const auto same =
        std::ranges::lower_bound(cells, table_->positions[*highlighted_].column, {}, &ModuleTable::Cell::column);
    choose(cells[std::clamp<std::ptrdiff_t>(same - cells.begin() + across, 0, std::ssize(cells) - 1)].entry);
}

void ModuleGrid::keyPressEvent(QKeyEvent* event) {
    if (lines_.empty() || event->modifiers().testFlag(Qt::ControlModifier)) return QWidget::keyPressEvent(event);
    switch (event->key()) {
        case Qt::Key_Up: return step(-1, 0);
        case Qt::Key_Down: return step(1, 0);
        case Qt::Key_Left: return step(0, -1);
        case Qt::Key_Right: return step(0, 1);
        case Qt::Key_Space:
            if (highlighted_) fold(table_->positions[*highlighted_].row);
            return;
        case Qt::Key_Return:
        case Qt::Key_Enter:
            if (highlighted_) emit entryActivated(*highlighted_);
            return;
        default: QWidget::keyPressEvent(event);
    }
}

bool ModuleGrid::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip) return QWidget::event(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    const ModuleTable::Cell* cell = cellAt(help->pos());
    const Line* line = help->pos().x() < labelsWidth() ? lineAt(help->pos().y()) : nullptr;
    const QString text = cell != nullptr && describe_ ? describe_(cell->entry)
                         : line != nullptr            ? shown(line->content->label)
                                                      : QString();
    QToolTip::showText(help->globalPos(), text.isEmpty() ? text : plain_tool_tip(text), this);
    return true;
}

}  // namespace shardwright::views
