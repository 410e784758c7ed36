#pragma once

#include <QWidget>
#include <functional>
#include <optional>
#include <vector>

#include "views/colors.h"

namespace shardwright::views {

/// One series of numbers, evenly spaced.
class SeriesChart : public QWidget {
    Q_OBJECT

public:
    enum class Style : std::uint8_t {
        histogram,  ///< Bars without a scale. One that is not zero can always be seen.
        bars,
        line,  ///< Its scale spans the values, not zero.
    };

    struct Point {
        double value;        ///< One that is not finite is drawn as a cross.
        QString label = {};  ///< Below the axis, where there is room.
        QString tip = {};
        Tone tone = Tone::accent;
    };

    SeriesChart(Style style, std::function<QString(double)> scale_text, QWidget* parent = nullptr);

    /// `placeholder` is shown if there are no points.
    void setPoints(std::vector<Point> points, const QString& placeholder = {});
    void setHighlighted(std::optional<std::size_t> point);

    [[nodiscard]] const std::vector<Point>& points() const { return points_; }
    /// The strip of the widget that belongs to a point.
    [[nodiscard]] QRectF slotOf(std::size_t point) const;

    [[nodiscard]] QSize sizeHint() const override { return {320, 140}; }
    [[nodiscard]] QSize minimumSizeHint() const override { return {120, 70}; }

signals:
    void pointClicked(int point);

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;

private:
    [[nodiscard]] QRectF plot() const;
    [[nodiscard]] double heightOf(double value) const;
    [[nodiscard]] std::optional<std::size_t> pointAt(double x) const;
    void paintScale(QPainter& painter) const;
    void paintLabels(QPainter& painter) const;
    void paintPoint(QPainter& painter, std::size_t index) const;

    Style style_;
    std::function<QString(double)> scale_text_;
    std::vector<Point> points_;
    QString placeholder_;
    std::optional<std::size_t> highlighted_;
    double low_ = 0;
    double high_ = 0;
};

}  // namespace shardwright::views
