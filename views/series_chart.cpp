#include "views/series_chart.h"

#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>
#include <algorithm>
#include <cmath>

#include "views/text.h"

namespace shardwright::views {
namespace {

constexpr double label_gap = 6;
constexpr double widest_bar = 36;
constexpr double dot_radius = 3;

}  // namespace

SeriesChart::SeriesChart(Style style, std::function<QString(double)> scale_text, QWidget* parent)
    : QWidget(parent), style_(style), scale_text_(std::move(scale_text)) {
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Expanding);
    QFont small = font();
    small.setPointSizeF(small.pointSizeF() * 0.88);
    setFont(small);
}

void SeriesChart::setPoints(std::vector<Point> points, const QString& placeholder) {
    points_ = std::move(points);
    placeholder_ = placeholder;
    highlighted_.reset();
    low_ = style_ == Style::line ? INFINITY : 0;
    high_ = -low_;
    for (const Point& point : points_) {
        if (!std::isfinite(point.value)) continue;
        low_ = std::min(low_, point.value);
        high_ = std::max(high_, point.value);
    }
    if (high_ < low_ || high_ == 0) high_ = 0;
    low_ = std::min(low_, high_);
    update();
}

void SeriesChart::setHighlighted(std::optional<std::size_t> point) {
    highlighted_ = point;
    update();
}

QRectF SeriesChart::plot() const {
    const QFontMetricsF metrics(font());
    const double scale = style_ == Style::histogram ? 0
                                                    : std::max(metrics.horizontalAdvance(scale_text_(low_)),
                                                               metrics.horizontalAdvance(scale_text_(high_))) +
                                                          label_gap;
    return QRectF(rect()).adjusted(scale, metrics.height() / 2, -1, -metrics.height() - label_gap);
}

QRectF SeriesChart::slotOf(std::size_t point) const {
    const QRectF whole = plot();
    const double width = whole.width() / static_cast<double>(points_.size());
    return {whole.left() + static_cast<double>(point) * width, whole.top(), width, whole.height()};
}

double SeriesChart::heightOf(double value) const {
    const double flat = style_ == Style::line ? 0.5 : 0;
    return std::lerp(plot().bottom(), plot().top(), high_ > low_ ? (value - low_) / (high_ - low_) : flat);
}

std::optional<std::size_t> SeriesChart::pointAt(double x) const {
    const double share = (x - plot().left()) / plot().width();
    if (points_.empty() || share < 0 || share >= 1) return std::nullopt;
    return static_cast<std::size_t>(share * static_cast<double>(points_.size()));
}

void SeriesChart::paintScale(QPainter& painter) const {
    for (const double value : {low_, high_}) {
        const double y = heightOf(value);
        painter.setPen(palette().color(QPalette::Mid));
        painter.drawLine(QPointF(plot().left(), y), QPointF(plot().right(), y));
        if (style_ == Style::histogram) return;
        painter.setPen(color_of(Tone::muted, palette()));
        painter.drawText(QRectF(-label_gap, y - 20, plot().left(), 40), Qt::AlignRight | Qt::AlignVCenter,
                         scale_text_(value));
        if (high_ == low_) return;
    }
}

void SeriesChart::paintLabels(QPainter& painter) const {
    const auto place = [&](std::size_t i) {
        QRectF box({0, plot().bottom() + label_gap - 1}, fontMetrics().size(0, points_[i].label));
        box.moveLeft(std::max(0.0, std::min(slotOf(i).center().x() - box.width() / 2, width() - box.width())));
        return box;
    };
    painter.setPen(color_of(Tone::muted, palette()));
    const QRectF last = place(points_.size() - 1);
    painter.drawText(last, Qt::TextDontClip, points_.back().label);
    double taken = -2 * label_gap;
    for (std::size_t i = 0; i + 1 < points_.size(); ++i) {
        if (points_[i].label.isEmpty()) continue;
        const QRectF box = place(i);
        if (box.left() < taken + label_gap || box.right() + label_gap > last.left()) continue;
        painter.drawText(box, Qt::TextDontClip, points_[i].label);
        taken = box.right();
    }
}

void SeriesChart::paintPoint(QPainter& painter, std::size_t index) const {
    const Point& point = points_[index];
    const QRectF slot = slotOf(index);
    const double x = slot.center().x();
    const QColor color = color_of(point.tone, palette());
    if (index == highlighted_) painter.fillRect(slot, with_alpha(palette().color(QPalette::Highlight), 150));
    if (!std::isfinite(point.value)) {
        painter.setPen(QPen(color_of(Tone::bad, palette()), 2));
        for (const double side : {-4.0, 4.0}) {
            painter.drawLine(QLineF(x - side, slot.top() - 4, x + side, slot.top() + 4));
        }
    } else if (style_ == Style::line) {
        painter.setPen(QPen(color, 1.5));
        painter.setBrush(color);
        const QPointF here(x, heightOf(point.value));
        if (index > 0 && std::isfinite(points_[index - 1].value)) {
            painter.drawLine(QPointF(x - slot.width(), heightOf(points_[index - 1].value)), here);
        }
        painter.drawEllipse(here, dot_radius, dot_radius);
    } else if (point.value > 0) {
        const double width = slot.width() > 3 ? std::min(slot.width() * 0.82, widest_bar) : slot.width();
        const double top = std::min(heightOf(point.value), slot.bottom() - 2);
        painter.fillRect(QRectF(x - width / 2, top, width, slot.bottom() - top), with_alpha(color, 200));
    }
}

void SeriesChart::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    if (points_.empty()) {
        painter.setPen(color_of(Tone::muted, palette()));
        painter.drawText(rect(), Qt::AlignCenter | Qt::TextWordWrap, placeholder_);
        return;
    }
    paintScale(painter);
    paintLabels(painter);
    // Smoothing hundreds of thin bars takes long, and only blurs them.
    painter.setRenderHint(QPainter::Antialiasing, style_ == Style::line || slotOf(0).width() > 3);
    for (std::size_t i = 0; i < points_.size(); ++i) paintPoint(painter, i);
}

void SeriesChart::mousePressEvent(QMouseEvent* event) {
    if (const auto point = pointAt(event->position().x())) emit pointClicked(static_cast<int>(*point));
}

bool SeriesChart::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip) return QWidget::event(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    const auto point = pointAt(help->x());
    QToolTip::showText(help->globalPos(), point ? plain_tool_tip(points_[*point].tip) : QString(), this);
    return true;
}

}  // namespace shardwright::views
