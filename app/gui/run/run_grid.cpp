#include "app/gui/run/run_grid.h"

#include <QHelpEvent>
#include <QScrollBar>
#include <QToolTip>
#include <cmath>

#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::color_of;
using views::Shade;
using views::shown;
using views::Tone;

constexpr int grid_margin = 16;
constexpr int strip_height = 5;
/// Steps that are narrower share a cell, which shows the gravest.
constexpr double least_cell_width = 3;

std::size_t steps_in_a_cell(const StepAxis& axis) {
    return static_cast<std::size_t>(std::ceil(least_cell_width / axis.pitch()));
}

}  // namespace

RunGrid::RunGrid(QWidget* corner) : corner_(corner) {
    setObjectName("run grid");
    setAccessibleName(tr("Weights over steps"));
    setFrameShape(QFrame::NoFrame);
    setFocusPolicy(Qt::StrongFocus);
    setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    corner_->setParent(this);
    corner_->hide();
}

void RunGrid::setSheet(SharedSheet sheet) {
    sheet_ = std::move(sheet);
    if (choice_ && choice_->step >= sheet_->steps()) choice_.reset();
    arrange();
}

void RunGrid::setMeasure(RunSheet::Measure measure) {
    measure_ = measure;
    viewport()->update();
}

void RunGrid::setChoice(std::optional<Choice> choice) {
    const bool is_new = !choice_ || !choice || choice_->row != choice->row;
    choice_ = choice;
    viewport()->update();
    if (!choice || !is_new) return;
    const int line = lineOf(choice->row);
    verticalScrollBar()->setValue(std::clamp(verticalScrollBar()->value(), line - rowsInView() + 1, line));
}

QRectF RunGrid::rectOf(int line, std::size_t step) const {
    const int top = rowsTop() + (line - verticalScrollBar()->value()) * rowHeight();
    return axis().rect_of(step, step + 1, top, rowHeight() - 2);
}

QSize RunGrid::minimumSizeHint() const {
    return {400, corner_->sizeHint().height() + 6 * fontMetrics().height()};
}

int RunGrid::lossHeight() const {
    const auto has_loss = [](const api::FollowedStep& step) { return step.metrics.loss.has_value(); };
    return sheet_ && std::ranges::any_of(sheet_->state->details, has_loss) ? std::clamp(height() / 6, 30, 72) : 0;
}

int RunGrid::rowsInView() const {
    return std::max(1, (height() - rowsTop() - fontMetrics().height() - 8) / rowHeight());
}

int RunGrid::lineOf(std::size_t row) const {
    return static_cast<int>(std::ranges::find(sheet_->order, row) - sheet_->order.begin());
}

std::optional<std::size_t> RunGrid::rowAt(double y) const {
    const int in_view = static_cast<int>(std::floor((y - rowsTop()) / rowHeight()));
    const int line = verticalScrollBar()->value() + in_view;
    if (in_view < 0 || in_view >= rowsInView() || line >= std::ssize(sheet_->order)) return std::nullopt;
    return sheet_->order[line];
}

void RunGrid::arrange() {
    const int rows = sheet_ ? static_cast<int>(sheet_->order.size()) : 0;
    verticalScrollBar()->setRange(0, std::max(0, rows - rowsInView()));
    verticalScrollBar()->setPageStep(rowsInView());
    corner_->setGeometry({QPoint(grid_margin, lossHeight()), corner_->sizeHint()});
    corner_->setVisible(rows > 0);
    viewport()->update();
}

void RunGrid::resizeEvent(QResizeEvent* /*event*/) {
    arrange();
}

QString RunGrid::toolTipAt(const QPoint& point) const {
    const std::optional<std::size_t> step = axis().step_at(point.x());
    if (const std::optional<std::size_t> row = rowAt(point.y())) {
        return shown(sheet_->row_at(*row).name) + (step ? '\n' + sheet_->text_of(*row, *step) : QString());
    }
    if (!step || point.y() > rowsTop()) return {};
    const runs::Metrics& metrics = sheet_->state->details[*step].metrics;
    QStringList lines{tr("Step %1").arg(sheet_->name_of(*step))};
    if (metrics.loss) lines << shown(metrics.loss_name) + ' ' + views::number_text(*metrics.loss, 4);
    if (metrics.learning_rate) lines << tr("learning rate %1").arg(views::number_text(*metrics.learning_rate));
    lines << (sheet_->figures_at(*step) != nullptr ? sheet_->marks[*step].remark : tr("Not read yet"));
    return lines.join('\n');
}

bool RunGrid::viewportEvent(QEvent* event) {
    if (event->type() != QEvent::ToolTip || !sheet_) return QAbstractScrollArea::viewportEvent(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    const QString text = toolTipAt(help->pos());
    QToolTip::showText(help->globalPos(), text.isEmpty() ? text : views::plain_tool_tip(text), this);
    return true;
}

void RunGrid::mousePressEvent(QMouseEvent* event) {
    if (!sheet_ || !choice_) return;
    const std::optional<std::size_t> row = rowAt(event->position().y());
    const std::optional<std::size_t> step = axis().step_at(event->position().x());
    if (!row && !step) return;
    Choice chosen{row.value_or(choice_->row), step.value_or(choice_->step)};
    const auto departure = sheet_->departures.find(chosen.row);
    if (!step && departure != sheet_->departures.end()) chosen.step = departure->second.step;
    emit cellChosen(chosen);
}

void RunGrid::mouseDoubleClickEvent(QMouseEvent* event) {
    if (sheet_ && choice_ && rowAt(event->position().y())) emit cellActivated();
}

void RunGrid::keyPressEvent(QKeyEvent* event) {
    if (!sheet_ || !choice_) return QAbstractScrollArea::keyPressEvent(event);
    std::ptrdiff_t line = lineOf(choice_->row);
    auto step = static_cast<std::ptrdiff_t>(choice_->step);
    switch (event->key()) {
        case Qt::Key_Up: --line; break;
        case Qt::Key_Down: ++line; break;
        case Qt::Key_PageUp: line -= rowsInView(); break;
        case Qt::Key_PageDown: line += rowsInView(); break;
        case Qt::Key_Left: --step; break;
        case Qt::Key_Right: ++step; break;
        case Qt::Key_Return:
        case Qt::Key_Enter: emit cellActivated(); return;
        default: return QAbstractScrollArea::keyPressEvent(event);
    }
    emit cellChosen({sheet_->order[std::clamp<std::ptrdiff_t>(line, 0, std::ssize(sheet_->order) - 1)],
                     static_cast<std::size_t>(std::clamp<std::ptrdiff_t>(step, 0, std::ssize(sheet_->marks) - 1))});
}

void RunGrid::paintEvent(QPaintEvent* /*event*/) {
    if (!sheet_) return;
    QPainter painter(viewport());
    painter.setRenderHint(QPainter::Antialiasing);
    if (lossHeight() > 0) paintLoss(painter);
    paintStrip(painter);
    const int first = verticalScrollBar()->value();
    const int count = std::min(rowsInView(), static_cast<int>(sheet_->order.size()) - first);
    for (int line = 0; line < count; ++line) {
        paintRow(painter, sheet_->order[first + line], rowsTop() + line * rowHeight());
    }
    if (count > 0) paintFooter(painter, rowsTop() + count * rowHeight() + 2);
}

void RunGrid::paintLoss(QPainter& painter) const {
    const StepAxis steps = axis();
    const std::vector<api::FollowedStep>& details = sheet_->state->details;
    QPolygonF line;
    QString caption;
    for (std::size_t step = 0; step < details.size(); ++step) {
        const runs::Metrics& metrics = details[step].metrics;
        if (!metrics.loss) continue;
        caption =
            tr("%1, as the trainer saved it").arg(metrics.loss_name == "loss" ? tr("Loss") : shown(metrics.loss_name));
        if (std::isfinite(*metrics.loss)) line << QPointF(steps.middle_of(step), std::asinh(*metrics.loss));
        if (std::isfinite(*metrics.loss)) continue;
        Shade{Shade::Kind::non_finite}.paint(painter, QRectF(steps.middle_of(step) - 3, 2, 6, 6), 0, palette());
    }
    const QRectF names(grid_margin, 0, steps.start_of(0) - grid_margin - 12, lossHeight());
    painter.setPen(color_of(Tone::muted, palette()));
    painter.drawText(names, Qt::AlignRight | Qt::AlignVCenter,
                     fontMetrics().elidedText(caption, Qt::ElideRight, static_cast<int>(names.width())));

    const QRectF range = line.boundingRect();
    for (QPointF& point : line) {
        point.setY(5 +
                   (lossHeight() - 10) * (range.height() > 0 ? (range.bottom() - point.y()) / range.height() : 0.5));
    }
    painter.setPen(QPen(color_of(Tone::accent, palette()), 1.6));
    painter.setBrush(painter.pen().color());
    for (qsizetype i = 0; i < line.size(); ++i) {
        if (i > 0) painter.drawLine(line[i - 1], line[i]);
        if (steps.pitch() > 12 || line.size() == 1) painter.drawEllipse(line[i], 2, 2);
    }
}

void RunGrid::paintStrip(QPainter& painter) const {
    const StepAxis steps = axis();
    const RunCourse& course = sheet_->state->course;
    std::vector<std::size_t> stressed;
    if (course.first_departure) stressed.push_back(*course.first_departure);
    if (course.last_sound) stressed.push_back(*course.last_sound);
    const int top = rowsTop() - strip_height - 7;
    steps.paint_names(painter, top - fontMetrics().height() - 3, stressed, palette());

    const auto paint = [&](std::size_t first, std::size_t end, Tone tone) {
        const QRectF rect = steps.rect_of(first, end, top, strip_height);
        painter.setPen(Qt::NoPen);
        painter.setBrush(tone == Tone::muted ? palette().color(QPalette::Dark) : color_of(tone, palette()));
        rect.width() > 8 ? painter.drawRoundedRect(rect, 2, 2) : painter.drawRect(rect);
    };
    const std::size_t stride = steps_in_a_cell(steps);
    for (std::size_t first = 0; first < sheet_->steps(); first += stride) {
        const auto marks = std::span(sheet_->marks).subspan(first, std::min(stride, sheet_->steps() - first));
        paint(first, first + marks.size(), std::ranges::max_element(marks, {}, &RunSheet::Mark::tone)->tone);
    }
    if (sheet_->state->being_saved.empty()) return;
    paint(sheet_->steps(), sheet_->steps() + 1, Tone::muted);
    const QRectF below = steps.rect_of(sheet_->steps(), sheet_->steps() + 1, rowsTop(), 2 * rowHeight());
    painter.setPen(color_of(Tone::muted, palette()));
    if (below.width() > fontMetrics().horizontalAdvance(tr("saved")) + 4) {
        painter.drawText(below, Qt::AlignHCenter | Qt::TextWordWrap, tr("being saved"));
    }
}

void RunGrid::paintRow(QPainter& painter, std::size_t row, double top) const {
    const StepAxis steps = axis();
    const QRectF name(grid_margin, top, steps.start_of(0) - grid_margin - 6, rowHeight() - 2);
    const bool is_chosen = choice_ && choice_->row == row;
    if (is_chosen) {
        painter.setPen(Qt::NoPen);
        painter.setBrush(palette().highlight());
        painter.drawRoundedRect(name, 4, 4);
    }
    painter.setPen(palette().color(QPalette::Text));
    painter.drawText(name.adjusted(6, 0, -6, 0), Qt::AlignRight | Qt::AlignVCenter,
                     fontMetrics().elidedText(shown(sheet_->row_at(row).title), Qt::ElideMiddle,
                                              static_cast<int>(name.width()) - 12));

    const std::size_t stride = steps_in_a_cell(steps);
    for (std::size_t first = 0; first < sheet_->steps(); first += stride) {
        const std::size_t end = std::min(first + stride, sheet_->steps());
        Shade gravest{Shade::Kind::empty};
        for (std::size_t step = first; step < end; ++step) {
            const Shade shade = sheet_->shade_of(row, step, measure_);
            if (shade.is_graver_than(gravest)) gravest = shade;
        }
        const QRectF rect = steps.rect_of(first, end, top, name.height());
        const bool is_wide = rect.width() > 8;
        if (is_wide || gravest.kind != Shade::Kind::empty) gravest.paint(painter, rect, is_wide ? 2 : 0, palette());
    }
    if (!choice_ || !is_chosen) return;
    painter.setPen(QPen(palette().color(QPalette::Text), 1.5));
    painter.setBrush(Qt::NoBrush);
    painter.drawRoundedRect(steps.rect_of(choice_->step, choice_->step + 1, top, name.height()), 2, 2);
}

void RunGrid::paintFooter(QPainter& painter, double top) const {
    const double left = axis().start_of(0);
    const int height = fontMetrics().height() + 2;
    const std::size_t shown_rows = static_cast<std::size_t>(verticalScrollBar()->value()) + rowsInView();
    if (shown_rows < sheet_->order.size()) {
        const QString more = views::count_text(static_cast<std::int64_t>(sheet_->order.size() - shown_rows));
        painter.setPen(color_of(Tone::muted, palette()));
        painter.drawText(
            QRectF(grid_margin, top, left - grid_margin - 12, height), Qt::AlignRight | Qt::AlignVCenter,
            (shown_rows < sheet_->departures.size() ? tr("%1 more") : tr("%1 more, all on course")).arg(more));
    }
    const QString against =
        measure_ == RunSheet::Measure::norm ? tr("against the first step") : tr("against the step before");
    views::paint_legend(painter, QRectF(left, top, width() - left - grid_margin, height),
                        {views::LegendEntry::of_ratios(against), {{}, {{Shade::Kind::non_finite}}, tr("not finite")}},
                        palette());
}

}  // namespace shardwright::gui
