#pragma once

#include <QTreeView>

#include "views/check_model.h"

namespace shardwright::views {

/// Shows a CheckModel with its messages wrapped and a line above each check. A click on a row's link, a
/// double-click on the row or Enter follows it.
class CheckTable : public QTreeView {
    Q_OBJECT

public:
    /// `checks` must outlive the table.
    explicit CheckTable(CheckModel& checks, QWidget* parent = nullptr);

    /// Scrolls to the latest check, as far as the worst stays in sight. Does nothing once the user has chosen a row.
    void showWhatMatters();

signals:
    void findingChosen(const shardwright::Finding& finding);

protected:
    void drawRow(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override;
    void keyPressEvent(QKeyEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;

private:
    [[nodiscard]] bool isLink(const QModelIndex& index) const;
    void follow(int row);
    void fitNames();

    CheckModel& checks_;
};

}  // namespace shardwright::views
