#pragma once

#include <QWidget>
#include <functional>
#include <memory>
#include <set>

#include "views/module_table.h"

namespace shardwright::views {

/// A row for each module and a column for each layer. A row of experts shows the gravest of each layer, and unfolds
/// into layers × experts. It is as high as its rows, and paints only those that are in view: put it in a scroll area.
class ModuleGrid : public QWidget {
    Q_OBJECT

public:
    explicit ModuleGrid(QWidget* parent = nullptr);

    /// Rows of the same label stay unfolded. `describe` gives an entry's tool tip, as plain text. Null empties it.
    void setTable(std::shared_ptr<const ModuleTable> table, std::function<QString(std::size_t entry)> describe = {});
    void setLegend(std::vector<LegendEntry> legend);
    void setHighlighted(std::optional<std::size_t> entry);
    /// Of the cell that stands for it now.
    [[nodiscard]] QRectF rectOf(std::size_t entry) const;
    [[nodiscard]] const ModuleTable& table() const { return *table_; }

signals:
    /// By a click or an arrow key.
    void entryChosen(std::size_t entry);
    /// By a double click or Enter.
    void entryActivated(std::size_t entry);

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseDoubleClickEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    /// A row or a part that is on show.
    struct Line {
        const ModuleTable::Row* content = nullptr;
        int row = 0;
        int part = -1;
        int top = 0;
        int height = 0;
    };

    [[nodiscard]] int rowHeight() const { return fontMetrics().height() + 6; }
    [[nodiscard]] int labelsWidth() const;
    [[nodiscard]] QRectF rectAt(const Line& line, int column) const;
    [[nodiscard]] const Line* lineAt(double y) const;
    [[nodiscard]] const Line& lineOf(std::size_t entry) const;
    [[nodiscard]] const ModuleTable::Cell* cellAt(const QPointF& point) const;
    void arrange();
    void fold(int row);
    void choose(std::size_t entry);
    void step(int down, int across);
    void paintLayers(QPainter& painter) const;
    void paintLine(QPainter& painter, const Line& line) const;

    std::shared_ptr<const ModuleTable> table_ = std::make_shared<ModuleTable>();
    std::function<QString(std::size_t)> describe_;
    std::vector<LegendEntry> legend_;
    std::set<std::string> unfolded_;
    std::vector<Line> lines_;
    std::optional<std::size_t> highlighted_;
    int widest_label_ = 0;
};

}  // namespace shardwright::views
