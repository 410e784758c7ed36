#pragma once

#include <QTableView>

#include "app/gui/common/job_runner.h"
#include "app/gui/common/widgets.h"
#include "core/analysis/plane.h"
#include "core/checkpoint/entry.h"
#include "views/number_table_model.h"

namespace shardwright::gui {

/// The exact elements at the start of an area, read in the background. They are copied as a spreadsheet
/// takes them.
class NumberTable : public QWidget {
    Q_OBJECT

public:
    explicit NumberTable(QWidget* parent = nullptr);

    void showArea(const Tensor& tensor, const Plane& plane, const Box& area);

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    void copySelection();
    void showNote(const QString& text, Tone tone);

    views::NumberTableModel* model_ = new views::NumberTableModel(this);
    QTableView* table_ = new QTableView;
    QLabel* note_ = make_paragraph();
    JobRunner reader_{this};
    JobRunner copier_{this};
};

}  // namespace shardwright::gui
