#pragma once

#include <QTreeView>

#include "app/gui/common/job_runner.h"
#include "views/name_tree_model.h"

namespace shardwright::gui {

using SharedOutline = std::shared_ptr<const views::OutlineRow>;

/// An outline with size bars, filtered and sorted in the background. Its calls speak of the rows of the unfiltered
/// outline.
class NameTreeView : public QTreeView {
    Q_OBJECT

public:
    /// `name` is for tests and screen readers.
    explicit NameTreeView(const QString& name, QWidget* parent = nullptr);

    /// As `NameTreeModel::setOutline`. The words stay, and no row is chosen.
    void setOutline(SharedOutline root);
    void setWords(const QString& words);
    /// These are hidden, in this order, while the names would have too little room.
    void setSpareColumns(std::vector<int> columns) { spare_columns_ = std::move(columns); }
    void fitColumns();
    /// Until the next outline.
    void setMarks(std::shared_ptr<const views::RowMarks> marks);
    /// Chooses `row` even if the filter hides it, in which case it returns false.
    bool choose(const views::OutlineRow& row);
    /// Takes the focus, on the first match if the filter hides the chosen row.
    void enter();

    [[nodiscard]] const SharedOutline& outline() const { return whole_; }
    /// Null if there is none. It is never a range.
    [[nodiscard]] const views::OutlineRow* chosen() const { return chosen_; }
    [[nodiscard]] const views::OutlineRow* find(const views::RowTest& test) const;

signals:
    void chosenChanged();

protected:
    void currentChanged(const QModelIndex& current, const QModelIndex& previous) override;
    void keyPressEvent(QKeyEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void paintEvent(QPaintEvent* event) override;

private:
    void filter();
    void present(SharedOutline root);
    void unfold(const views::OutlineRow& row, int& rows_left);
    bool markChosen();

    SharedOutline whole_;
    const views::OutlineRow* chosen_ = nullptr;
    std::vector<int> spare_columns_;
    QString words_;
    views::RowOrder order_;
    JobRunner filterer_{this};
    views::NameTreeModel* model_ = new views::NameTreeModel(this);
};

}  // namespace shardwright::gui
