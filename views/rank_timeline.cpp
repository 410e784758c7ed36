#include "views/rank_timeline.h"

#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>
#include <algorithm>
#include <array>
#include <cmath>

#include "views/colors.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

using Span = RankHistory::Span;

constexpr double lane_gap = 8;
constexpr double highest_row = 36;
constexpr double shortest_window = 1e-3;
constexpr double least_tick_distance = 80;
constexpr double wheel_angle_per_zoom = 240;

/// The least of 1, 2, 5, 10, 20… times a power of ten that is at least `least`.
double round_step(double least) {
    const double decade = std::pow(10, std::floor(std::log10(least)));
    for (const double factor : {1, 2, 5}) {
        if (factor * decade >= least) return factor * decade;
    }
    return 10 * decade;
}

QString seconds_text(double seconds, int digits = 3) {
    return RankTimeline::tr("%1 s").arg(number_text(seconds, digits));
}

}  // namespace

RankTimeline::RankTimeline(const RankHistory& history, QWidget* parent) : QWidget(parent), history_(history) {
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Expanding);
    setFocusPolicy(Qt::StrongFocus);
    setAccessibleName(tr("Ranks over time"));
    setAccessibleDescription(tr("Up and Down choose the rank whose log is shown. Plus and Minus zoom."));
    QFont small = font();
    small.setPointSizeF(small.pointSizeF() * 0.92);
    setFont(small);
}

void RankTimeline::resetView() {
    zoomed_.reset();
    setChosenRank(std::nullopt);
}

void RankTimeline::setPlaceholder(const QString& placeholder) {
    placeholder_ = placeholder;
    update();
}

void RankTimeline::setChosenRank(std::optional<int> rank) {
    chosen_ = rank;
    update();
}

void RankTimeline::choose(std::optional<int> rank) {
    setChosenRank(rank);
    emit rankChosen(rank);
}

RankTimeline::Window RankTimeline::visibleTime() const {
    // A round end, so that the bars of a live run grow instead of the scale shrinking all the time.
    const double all = std::max(history_.now(), shortest_window);
    const double step = round_step(all / 12);
    return zoomed_.value_or(Window{0, (std::floor(all / step) + 1) * step});
}

void RankTimeline::showWindow(Window window) {
    zoomed_.reset();
    const double all = visibleTime().length;
    if (window.length < all) zoomed_ = {std::clamp(window.first, 0.0, all - window.length), window.length};
    update();
}

void RankTimeline::zoom(double factor, double around) {
    const Window before = visibleTime();
    const double length = std::max(before.length / factor, shortest_window);
    showWindow({around - (around - before.first) * length / before.length, length});
}

QRectF RankTimeline::plot() const {
    const double left = fontMetrics().horizontalAdvance(tr("rank %1").arg(rankCount() * 10)) + lane_gap;
    const double line = fontMetrics().height() + lane_gap;
    QRectF room = QRectF(rect()).adjusted(left, line, -2 * lane_gap, -line);
    room.setHeight(std::min(room.height(), highest_row * rankCount()));
    return room;
}

double RankTimeline::rowHeight() const {
    return plot().height() / rankCount();
}

QPointF RankTimeline::pointOf(int rank, double time) const {
    const Window window = visibleTime();
    return plot().topLeft() +
           QPointF((time - window.first) / window.length * plot().width(), (rank + 0.5) * rowHeight());
}

double RankTimeline::timeAt(double x) const {
    const Window window = visibleTime();
    return window.first + (x - plot().left()) / plot().width() * window.length;
}

std::optional<int> RankTimeline::rankAt(double y) const {
    if (rankCount() == 0 || y < plot().top() || y >= plot().bottom()) return std::nullopt;
    return std::min(static_cast<int>((y - plot().top()) / rowHeight()), rankCount() - 1);
}

QString RankTimeline::describe(const QPointF& point) const {
    const std::optional<int> rank = rankAt(point.y());
    if (!rank) return {};
    const std::vector<Span>& spans = history_.ranks()[*rank].spans;
    const auto span = std::find_if(spans.rbegin(), spans.rend(), [&](const Span& each) {
        return each.began <= timeAt(point.x()) && timeAt(point.x() - 1) <= each.ended.value_or(history_.now());
    });
    if (span == spans.rend()) return {};
    return tr("rank %1: %2 for %3, from %4")
        .arg(QString::number(*rank), shown(history_.phases()[span->phase]),
             seconds_text(span->ended.value_or(history_.now()) - span->began), seconds_text(span->began));
}

std::vector<QColor> RankTimeline::phaseColors() const {
    // The usual phases keep their colours from run to run. They are the ranks' colours, which are safe for all eyes.
    using Usual = std::pair<std::string_view, int>;
    constexpr std::array<Usual, 5> usual{{{"write", 0}, {"stage", 1}, {"read", 2}, {"exchange", 3}, {"compare", 5}}};
    constexpr std::array spare{7, 6, 4};
    std::vector<QColor> colors;
    std::size_t unusual = 0;
    for (const std::string& phase : history_.phases()) {
        const auto* known = std::ranges::find(usual, std::string_view(phase), &Usual::first);
        if (phase == "wait") {
            colors.push_back(palette().color(QPalette::Dark));
        } else {
            colors.push_back(rank_color(known != usual.end() ? known->second : spare.at(unusual++ % spare.size())));
        }
    }
    return colors;
}

void RankTimeline::paintLegend(QPainter& painter, const std::vector<QColor>& colors) const {
    const double line = fontMetrics().height();
    const double side = std::round(line * 0.75);
    double x = plot().left();
    for (std::size_t i = 0; i < history_.phases().size(); ++i) {
        const QString name = shown(history_.phases()[i]);
        painter.fillRect(QRectF(x, (line - side) / 2, side, side), colors[i]);
        painter.drawText(QPointF(x + side + 5, fontMetrics().ascent()), name);
        x += side + 5 + fontMetrics().horizontalAdvance(name) + 2 * lane_gap;
    }
}

void RankTimeline::paintAxis(QPainter& painter) const {
    const QRectF area = plot();
    const Window window = visibleTime();
    const QColor axis = hasFocus() ? color_of(Tone::accent, palette()) : palette().color(QPalette::Dark);
    painter.fillRect(QRectF(area.left(), area.bottom() + 2, area.width(), 1), axis);
    const double step = round_step(window.length * least_tick_distance / std::max(area.width(), 1.0));
    for (auto tick = std::llround(std::ceil(window.first / step));; ++tick) {
        const double time = static_cast<double>(tick) * step;
        const double x = pointOf(0, time).x();
        if (x > area.right() + 0.5) return;
        painter.fillRect(QRectF(x, area.top(), 1, area.height() + 2), palette().color(QPalette::Mid));
        QRectF label({0, area.bottom() + lane_gap - 2}, fontMetrics().size(0, seconds_text(time, 7)));
        label.moveLeft(std::min(x - label.width() / 2, width() - label.width()));
        painter.drawText(label, Qt::TextDontClip, seconds_text(time, 7));
    }
}

void RankTimeline::paintLabels(QPainter& painter) const {
    const double row = rowHeight();
    const auto stride = static_cast<int>(std::ceil(fontMetrics().height() / std::max(row, 1e-3)));
    for (int rank = 0; rank < rankCount(); rank += stride) {
        const Tone tone = !history_.ranks()[rank].failures.empty() ? Tone::bad
                          : rank == chosen_                        ? Tone::plain
                                                                   : Tone::muted;
        painter.setPen(color_of(tone, palette()));
        painter.drawText(QRectF(2, plot().top() + rank * row, plot().left(), row), Qt::AlignVCenter | Qt::TextDontClip,
                         tr("rank %1").arg(rank));
    }
}

void RankTimeline::paintRank(QPainter& painter, int rank, const std::vector<QColor>& colors) const {
    const QRectF area = plot();
    const double row = rowHeight();
    const double height = row >= 5 ? std::round(row * 0.76) : std::max(row, 1.0);
    const double top = std::round(area.top() + (rank + 0.5) * row - height / 2);
    const Window window = visibleTime();
    const auto x_of = [&](double time) { return area.left() + (time - window.first) / window.length * area.width(); };
    double last_sliver = -1;
    for (const Span& span : history_.ranks()[rank].spans) {
        const double left = std::round(std::max(x_of(span.began), area.left()));
        const double right = std::min(x_of(span.ended.value_or(history_.now())), area.right());
        if (right < area.left() || left > area.right()) continue;
        // A phase is never too short to see, but of thousands in one pixel the first is enough.
        if (right - left < 1 && std::exchange(last_sliver, left) == left) continue;
        painter.fillRect(QRectF(left, top, std::max(std::round(right - left), 1.0), height), colors[span.phase]);
    }
    for (const double time : history_.ranks()[rank].failures) {
        const QPointF at = pointOf(rank, time);
        if (at.x() < area.left() || at.x() > area.right()) continue;
        for (const QPen& pen : {QPen(palette().base(), 6), QPen(color_of(Tone::bad, palette()), 2.5)}) {
            painter.setPen(pen);
            for (const double side : {-5, 5}) painter.drawLine(at - QPointF(side, 5), at + QPointF(side, 5));
        }
    }
}

void RankTimeline::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    painter.setPen(color_of(Tone::muted, palette()));
    if (rankCount() == 0) return painter.drawText(rect(), Qt::AlignCenter | Qt::TextWordWrap, placeholder_);
    if (chosen_) {
        const QRectF band(0, plot().top() + *chosen_ * rowHeight(), width(), std::max(rowHeight(), 1.0));
        painter.fillRect(band, palette().highlight());
    }
    const std::vector<QColor> colors = phaseColors();
    paintLegend(painter, colors);
    paintAxis(painter);
    paintLabels(painter);
    painter.setRenderHint(QPainter::Antialiasing);
    for (int rank = 0; rank < rankCount(); ++rank) paintRank(painter, rank, colors);
}

void RankTimeline::mousePressEvent(QMouseEvent* event) {
    const std::optional<int> rank = rankAt(event->position().y());
    choose(rank == chosen_ ? std::nullopt : rank);
}

void RankTimeline::wheelEvent(QWheelEvent* event) {
    if (rankCount() == 0) return;
    zoom(std::exp2(event->angleDelta().y() / wheel_angle_per_zoom), timeAt(event->position().x()));
}

void RankTimeline::keyPressEvent(QKeyEvent* event) {
    if (rankCount() == 0) return QWidget::keyPressEvent(event);
    const auto [first, length] = visibleTime();
    switch (event->key()) {
        case Qt::Key_Down: return choose(std::min(chosen_.value_or(-1) + 1, rankCount() - 1));
        case Qt::Key_Up: return choose(chosen_.value_or(0) > 0 ? std::optional(chosen_.value_or(0) - 1) : std::nullopt);
        case Qt::Key_Plus:
        case Qt::Key_Equal: return zoom(2, first + length / 2);
        case Qt::Key_Minus: return zoom(0.5, first + length / 2);
        case Qt::Key_Left: return showWindow({first - length / 4, length});
        case Qt::Key_Right: return showWindow({first + length / 4, length});
        case Qt::Key_Home: return showWindow({0, INFINITY});
        default: QWidget::keyPressEvent(event);
    }
}

bool RankTimeline::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip) return QWidget::event(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    const QString text = describe(help->pos());
    QToolTip::showText(help->globalPos(), text.isEmpty() ? text : plain_tool_tip(text), this);
    return true;
}

}  // namespace shardwright::views
