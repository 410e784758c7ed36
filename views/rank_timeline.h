#pragma once

#include <QWidget>
#include <optional>
#include <string>
#include <vector>

namespace shardwright::views {

/// What each rank of a run does over time: a row for each rank, and a colour for each phase. Times are in seconds.
class RankTimeline : public QWidget {
    Q_OBJECT

public:
    struct Span {
        std::size_t phase;  ///< Its place in `phases()`.
        double began;
        std::optional<double> ended = std::nullopt;
    };

    struct Rank {
        std::vector<Span> spans = {};  ///< In the order in which they began. A later one is drawn over an earlier.
        std::vector<double> failures = {};
    };

    explicit RankTimeline(QWidget* parent = nullptr);

    /// `placeholder` is shown while there are no ranks.
    void clear(const QString& placeholder);
    void setPlaceholder(const QString& placeholder);
    void beginPhase(int rank, const std::string& phase, double time);
    /// Gives how long it took, or nothing if it had not begun.
    std::optional<double> endPhase(int rank, const std::string& phase, double time);
    /// The other ranks end with it, so all open phases do.
    void markFailure(int rank, double time);
    /// Open phases reach this far. It never goes back.
    void advanceTo(double time);
    /// Emits nothing.
    void setChosenRank(std::optional<int> rank);

    [[nodiscard]] const std::vector<Rank>& ranks() const { return ranks_; }
    /// In the order in which they were first seen.
    [[nodiscard]] const std::vector<std::string>& phases() const { return phases_; }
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

    Rank& rankNumbered(int rank);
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

    std::vector<Rank> ranks_;
    std::vector<std::string> phases_;
    double now_ = 0;
    std::optional<Window> zoomed_;
    std::optional<int> chosen_;
    QString placeholder_;
};

}  // namespace shardwright::views
