#pragma once

#include "app/gui/browse/name_tree_view.h"
#include "app/gui/common/widgets.h"
#include "views/series_chart.h"

namespace shardwright::gui {

/// How the bytes are spread: over the parts of a group, or over a rank or file and its like. Below, by dtype.
class GroupPanel : public QWidget {
    Q_OBJECT

public:
    explicit GroupPanel(QWidget* parent = nullptr);

    /// `row` is one of `outline`, and has tensors below it.
    void showRow(const SharedOutline& outline, const views::OutlineRow& row);
    void clear();

signals:
    /// Its bar was clicked.
    void rowClicked(const shardwright::views::OutlineRow& row);

private:
    SharedOutline outline_;
    const views::OutlineRow* charted_ = nullptr;  ///< Its children have the bars.
    JobRunner counter_{this};

    QLabel* caption_ = make_caption({});
    views::SeriesChart* chart_;
    QLabel* balance_ = make_paragraph();
    QLabel* dtypes_ = make_paragraph();
};

}  // namespace shardwright::gui
