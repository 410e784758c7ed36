#pragma once

#include <QTreeWidget>

#include "app/gui/common/workspace.h"

class QLabel;
class QMenu;

namespace shardwright::gui {

/// The sidebar: the workspace's checkpoints and runs, each with its verdict.
class CheckpointList : public QWidget {
    Q_OBJECT

public:
    explicit CheckpointList(Workspace& workspace, QWidget* parent = nullptr);

    /// At which no name is cut.
    [[nodiscard]] int wantedWidth() const;
    /// Of a run it closes all steps.
    void closeCurrent();
    /// Closes what was opened from `folder`, or from inside it.
    void closeAllIn(const std::filesystem::path& folder);
    /// Moves the highlight back from a step that could not be opened.
    void markCurrent();
    /// Says on the run's own row why it does not resume. An empty `reason` takes that back.
    void setResumptionFailure(const std::filesystem::path& run, const QString& reason);

signals:
    /// One of its steps is then current, or is being opened.
    void runChosen();

protected:
    void changeEvent(QEvent* event) override;

private:
    /// Null for the row of a run.
    [[nodiscard]] const Workspace::Row* rowAt(const QTreeWidgetItem* item) const;
    [[nodiscard]] QTreeWidgetItem* itemOf(const Place& place) const;
    void chooseRun(const QTreeWidgetItem* heading);
    void showMenu(const QPoint& at);
    void addComparisons(QMenu& menu, const Place& place);
    void mark(QTreeWidgetItem& item, const NotedPlace& noted) const;
    void fill();

    Workspace& workspace_;
    std::vector<QTreeWidgetItem*> items_;  ///< One for each row of the workspace.
    std::map<std::filesystem::path, QString> resumption_failures_;
    QLabel* nothing_;
    QTreeWidget* tree_ = new QTreeWidget;
};

}  // namespace shardwright::gui
