#pragma once

#include <QWidget>

#include "views/rank_history.h"

namespace shardwright::views {

/// Draws a RankHistory: a row for each rank, and a colour for each phase. A later phase is drawn over an earlier.
class RankTimeline : public QWidget {
    Q_OBJECT

public:
    /// `history` must outlive it. Call `update` when that has changed.
    explicit RankTimeline(const RankHistory& history, QWidget* parent = nullptr);

    /// Shows all the time and no chosen rank, as for a new run.
    void resetView();
    /// It is shown while there are no ranks.
    void setPlaceholder(const QString& placeholder);
    /// Emits nothing.
    void setChosenRank(std::optional<int> rank);

    [[nodiscard]] const RankHistory& history() const { return history_; }
    [[nodiscard]] QPointF pointOf(int rank, double time) const;
    /// What hovering at `point` tells.
    [[nodiscard]] QString describe(const QPointF& point) const;

    [[nodiscard]] QSize sizeHint() const override { return {640, 280}; }
    [[nodiscard]] QSize minimumSizeHint() const override { return {280, 120}; }

signals:
    /// By a click or a key. Nothing for all ranks.
    void rankChosen(std::optional<int> rank);

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    /// The stretch of time that is in view.
    struct Window {
        double first;
        double length;
    };

    [[nodiscard]] int rankCount() const { return static_cast<int>(history_.ranks().size()); }
    void choose(std::optional<int> rank);
    void zoom(double factor, double around);
    void showWindow(Window window);
    [[nodiscard]] Window visibleTime() const;
    [[nodiscard]] QRectF plot() const;
    [[nodiscard]] double rowHeight() const;
    [[nodiscard]] double timeAt(double x) const;
    [[nodiscard]] std::optional<int> rankAt(double y) const;
    [[nodiscard]] std::vector<QColor> phaseColors() const;
    void paintLegend(QPainter& painter, const std::vector<QColor>& colors) const;
    void paintAxis(QPainter& painter) const;
    void paintLabels(QPainter& painter) const;
    void paintRank(QPainter& painter, int rank, const std::vector<QColor>& colors) const;

    const RankHistory& history_;
    std::optional<Window> zoomed_;
    std::optional<int> chosen_;
    QString placeholder_;
};

}  // namespace shardwright::views
