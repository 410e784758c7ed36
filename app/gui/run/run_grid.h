#pragma once

#include <QAbstractScrollArea>

#include "app/gui/run/step_axis.h"

namespace shardwright::gui {

/// Weights × steps, below the loss and a strip of the steps' verdicts. It paints only the rows in view.
class RunGrid : public QAbstractScrollArea {
    Q_OBJECT

public:
    struct Choice {
        std::size_t row = 0;
        std::size_t step = 0;
        bool operator==(const Choice&) const = default;
    };

    /// `corner` sits above the rows' names.
    explicit RunGrid(QWidget* corner);

    void setSheet(SharedSheet sheet);
    void setMeasure(RunSheet::Measure measure);
    /// Scrolls to it.
    void setChoice(std::optional<Choice> choice);
    /// In the viewport. The worst row has line 0.
    [[nodiscard]] QRectF rectOf(int line, std::size_t step) const;
    [[nodiscard]] QSize minimumSizeHint() const override;

signals:
    /// By a click or an arrow key.
    void cellChosen(shardwright::gui::RunGrid::Choice cell);
    /// By a double click or Enter.
    void cellActivated();

protected:
    bool viewportEvent(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseDoubleClickEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    [[nodiscard]] StepAxis axis() const { return {*sheet_, width()}; }
    [[nodiscard]] int rowHeight() const { return fontMetrics().height() + (height() > 280 ? 8 : 3); }
    [[nodiscard]] int lossHeight() const;
    [[nodiscard]] int rowsTop() const { return lossHeight() + corner_->sizeHint().height() + 8; }
    [[nodiscard]] int rowsInView() const;
    [[nodiscard]] int lineOf(std::size_t row) const;
    [[nodiscard]] std::optional<std::size_t> rowAt(double y) const;
    [[nodiscard]] QString toolTipAt(const QPoint& point) const;
    void arrange();
    void paintLoss(QPainter& painter) const;
    void paintStrip(QPainter& painter) const;
    void paintRow(QPainter& painter, std::size_t row, double top) const;
    void paintFooter(QPainter& painter, double top) const;

    QWidget* corner_;
    SharedSheet sheet_;
    RunSheet::Measure measure_ = RunSheet::Measure::norm;
    std::optional<Choice> choice_;
};

}  // namespace shardwright::gui
