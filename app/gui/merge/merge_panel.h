#pragma once

#include <QTreeView>

#include "app/gui/common/map_trio.h"
#include "app/gui/merge/merge_table_model.h"
#include "converters/api/merge.h"
#include "views/series_chart.h"

namespace shardwright::gui {

/// Shows a merge before it exists: what matched, its figures by layer, and one weight before and after.
class MergePanel : public QWidget {
    Q_OBJECT

public:
    explicit MergePanel(QWidget* parent = nullptr);

    /// Null empties the panel.
    void showPreview(std::shared_ptr<const api::MergePreview> preview);
    /// The preview's report, now with its figures.
    void showReport(const lora::Report& report);
    /// False if the merge does not change such a weight.
    bool select(std::string_view weight);

protected:
    void resizeEvent(QResizeEvent* event) override;

private:
    /// A chart with a bar for each layer, which stands for the layer's weight with the largest figure.
    struct LayerChart {
        views::SeriesChart* chart;
        double lora::Figures::* figure;
        std::vector<std::string> weights = {};
    };

    void fill(LayerChart& chart) const;
    void showCurrent();

    std::shared_ptr<const api::MergePreview> preview_;
    std::string chosen_;
    MergeTableModel* model_ = new MergeTableModel(this);
    QTreeView* table_ = make_table(model_, tr("Weights"));
    QWidget* figures_ = new QWidget;
    std::array<LayerChart, 2> charts_;
    MapTrio* maps_ = new MapTrio({tr("Base"), tr("Merged"), tr("Merged − base")});
};

}  // namespace shardwright::gui
