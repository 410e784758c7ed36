#pragma once

#include <QWidget>

#include "app/gui/run/step_axis.h"

namespace shardwright::gui {

/// One weight's RMS over the steps, on a log scale, in a band that holds its peers. It leaves its left part to
/// children.
class CourseChart : public QWidget {
    Q_OBJECT

public:
    CourseChart();

    void setCourse(SharedSheet sheet, std::size_t row, std::size_t step);
    [[nodiscard]] std::size_t peers() const { return peers_; }

signals:
    void stepChosen(std::size_t step);

protected:
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;

private:
    /// Logarithms to the base 10, and NaN where there is none.
    struct Point {
        std::size_t step = 0;
        double own = 0;
        double low = 0;
        double high = 0;
    };

    [[nodiscard]] int floorY() const { return height() - fontMetrics().height() - 8; }
    [[nodiscard]] double yOf(double level) const;
    void paintScale(QPainter& painter, const StepAxis& axis) const;
    void paintLine(QPainter& painter, const StepAxis& axis) const;

    SharedSheet sheet_;
    std::size_t row_ = 0;
    std::size_t step_ = 0;
    std::size_t peers_ = 0;
    std::vector<Point> points_;  ///< For the steps that have been read.
    double bottom_ = 0;
    double top_ = 1;
};

}  // namespace shardwright::gui
