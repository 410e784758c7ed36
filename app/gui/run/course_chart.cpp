#include "app/gui/run/course_chart.h"

#include <QLayout>
#include <QMouseEvent>
#include <cmath>

#include "views/numbers.h"

namespace shardwright::gui {
namespace {

/// Of more peers, so many that are evenly spread make the band.
constexpr std::size_t most_peers_in_band = 256;
constexpr int scale_width = 56;
constexpr int chart_top = 16;

double level_of(float rms) {
    return rms > 0 ? std::log10(static_cast<double>(rms)) : std::numeric_limits<double>::quiet_NaN();
}

}  // namespace

CourseChart::CourseChart() {
    setObjectName("course chart");
    setAccessibleName(tr("The chosen weight over the steps"));
}

void CourseChart::setCourse(SharedSheet sheet, std::size_t row, std::size_t step) {
    sheet_ = std::move(sheet);
    row_ = row;
    step_ = step;
    std::vector<std::size_t> peers;
    for (std::size_t other = 0; other < sheet_->state->rows->size(); ++other) {
        if (other != row && sheet_->row_at(other).module == sheet_->row_at(row).module) peers.push_back(other);
    }
    peers_ = peers.size();
    points_.clear();
    bottom_ = top_ = level_of(0);
    for (std::size_t at = 0; at < sheet_->steps(); ++at) {
        const StepFigures* figures = sheet_->figures_at(at);
        if (figures == nullptr) continue;
        Point point{at, level_of(figures->rms_of(row)), level_of(0), level_of(0)};
        for (std::size_t i = 0; i < peers.size(); i += peers.size() / most_peers_in_band + 1) {
            const double level = level_of(figures->rms_of(peers[i]));
            point.low = std::fmin(point.low, level);
            point.high = std::fmax(point.high, level);
        }
        bottom_ = std::fmin(bottom_, std::fmin(point.own, point.low));
        top_ = std::fmax(top_, std::fmax(point.own, point.high));
        points_.push_back(point);
    }
    bottom_ = std::isnan(bottom_) ? 0 : std::floor(bottom_ - 0.02);
    top_ = std::isnan(top_) ? 1 : std::ceil(top_ + 0.02);
    update();
}

double CourseChart::yOf(double level) const {
    return floorY() - (floorY() - chart_top) * (level - bottom_) / (top_ - bottom_);
}

void CourseChart::resizeEvent(QResizeEvent* /*event*/) {
    layout()->setContentsMargins(16, 8, width() - StepAxis::left_in(width()) + scale_width, 4);
}

void CourseChart::mousePressEvent(QMouseEvent* event) {
    if (!sheet_) return;
    if (const auto step = StepAxis(*sheet_, width()).step_at(event->position().x())) emit stepChosen(*step);
}

void CourseChart::paintEvent(QPaintEvent* /*event*/) {
    if (!sheet_) return;
    QPainter painter(this);
    const StepAxis axis(*sheet_, width());
    paintScale(painter, axis);
    axis.paint_names(painter, floorY() + 5, {}, palette());
    painter.setRenderHint(QPainter::Antialiasing);

    QPolygonF band;
    for (const Point& point : points_) {
        if (std::isnan(point.low)) continue;
        band.prepend({axis.middle_of(point.step), yOf(point.high) - 2});
        band.append({axis.middle_of(point.step), yOf(point.low) + 2});
    }
    painter.setPen(Qt::NoPen);
    painter.setBrush(views::with_alpha(color_of(views::Tone::muted, palette()), 60));
    painter.drawPolygon(band);
    paintLine(painter, axis);
}

void CourseChart::paintScale(QPainter& painter, const StepAxis& axis) const {
    const int line = fontMetrics().height();
    const int decades = static_cast<int>(top_ - bottom_);
    const int stride = 1 + decades * (line + 2) / std::max(1, floorY() - chart_top);
    for (int decade = 0; decade <= decades; decade += stride) {
        const double y = std::round(yOf(bottom_ + decade));
        painter.setPen(palette().color(QPalette::Mid));
        painter.drawLine(QPointF(axis.start_of(0), y), QPointF(axis.end(), y));
        painter.setPen(color_of(views::Tone::muted, palette()));
        painter.drawText(QRectF(axis.start_of(0) - scale_width, y - line / 2.0, scale_width - 8, line),
                         Qt::AlignRight | Qt::AlignVCenter, views::number_text(std::pow(10, bottom_ + decade)));
    }
}

void CourseChart::paintLine(QPainter& painter, const StepAxis& axis) const {
    const QColor color =
        color_of(sheet_->departures.contains(row_) ? views::Tone::bad : views::Tone::accent, palette());
    std::optional<QPointF> before;
    for (const Point& point : points_) {
        const double x = axis.middle_of(point.step);
        if (const views::Shade shade = sheet_->shade_of(row_, point.step, RunSheet::Measure::norm);
            shade.kind == views::Shade::Kind::non_finite) {
            shade.paint(painter, QRectF(x - 4, chart_top - 12, 8, 8), 0, palette());
        }
        if (std::isnan(point.own)) continue;
        const QPointF at(x, yOf(point.own));
        painter.setPen(QPen(color, 2));
        painter.setBrush(color);
        if (before) painter.drawLine(*before, at);
        if (points_.size() < 60) painter.drawEllipse(at, 2.2, 2.2);
        before = at;
        if (point.step != step_) continue;
        painter.setPen(QPen(palette().color(QPalette::Text), 1.5));
        painter.setBrush(Qt::NoBrush);
        painter.drawEllipse(at, 6, 6);
    }
}

}  // namespace shardwright::gui
