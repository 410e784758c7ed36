#pragma once

#include <QWidget>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace shardwright::views {

/// Where in a model the change is: a row for each module, a column for each layer, and a cell for each tensor.
class LayerGrid : public QWidget {
    Q_OBJECT

public:
    struct Cell {
        std::string name;
        /// 0 if it is equal. Nothing if it differs in a way that has no size. It may be NaN.
        std::optional<double> change;
    };

    /// A row and a column.
    using Place = std::pair<int, int>;

    /// The tensors by their rows and columns. It may be made on any thread.
    struct Arrangement {
        std::vector<std::string> modules;
        std::vector<std::optional<std::int64_t>> layers;
        std::map<Place, Cell> cells;
        double largest = 0;

        [[nodiscard]] static Arrangement of(std::vector<Cell> cells);
    };

    explicit LayerGrid(QWidget* parent = nullptr);

    void setArrangement(std::shared_ptr<const Arrangement> arrangement);
    /// Until the next arrangement.
    void setHighlighted(std::string_view name);
    /// Null if there is no such tensor.
    [[nodiscard]] QRectF rectOf(std::string_view name) const;

signals:
    /// By a click or an arrow key.
    void tensorChosen(const std::string& name);

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    [[nodiscard]] int rowHeight() const { return fontMetrics().height() + 4; }
    [[nodiscard]] std::optional<Place> placeOf(std::string_view name) const;
    [[nodiscard]] QRectF rectAt(int row, int column) const;
    [[nodiscard]] const Cell* cellAt(const QPointF& point) const;
    void paintHeadings(QPainter& painter) const;
    void paintLegend(QPainter& painter) const;

    std::shared_ptr<const Arrangement> grid_ = std::make_shared<Arrangement>();
    std::optional<Place> highlighted_;
    int widest_module_ = 0;
};

}  // namespace shardwright::views
