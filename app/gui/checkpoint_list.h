#pragma once

#include <QTreeWidget>
#include <vector>

#include "app/gui/common/document.h"

class QLabel;

namespace shardwright::gui {

/// The open checkpoints and runs. One checkpoint or step is current. A step is opened when it is first chosen.
class CheckpointList : public QWidget {
    Q_OBJECT

public:
    explicit CheckpointList(QWidget* parent = nullptr);

    /// Makes `document` current. It takes the place of one that was opened from the same place. For a run, it then
    /// finds in the background which step a trainer would resume from.
    void add(const SharedDocument& document);
    /// Makes it current, or asks for it to be opened.
    void choose(const Place& place);
    /// Of a run it closes all steps.
    void closeCurrent();
    /// Closes what was opened from `folder`, or from inside it.
    void closeAllIn(const std::filesystem::path& folder);
    /// Moves the highlight back from a step that could not be opened.
    void markCurrent();

    /// Null if nothing is open.
    [[nodiscard]] const SharedDocument& current() const { return current_; }
    /// All that is listed, in the order of opening.
    [[nodiscard]] std::vector<Place> places() const;

signals:
    void currentChanged();
    void placesChanged();
    void openRequested(const shardwright::gui::Place& place);

protected:
    void changeEvent(QEvent* event) override;

private:
    struct Row : NotedPlace {
        SharedDocument document = nullptr;
        NotedPlace heading = {};  ///< Of a step: the row of its run.
        QTreeWidgetItem* item = nullptr;
    };

    [[nodiscard]] Row* rowOf(const Place& place);
    void closeIf(const std::function<bool(const Place&)>& is_closed);
    void findResumption(const SharedDocument& run);
    [[nodiscard]] QString nameOf(const std::filesystem::path& opened) const;
    QTreeWidgetItem* addItem(QTreeWidgetItem* parent, const QString& name, const NotedPlace& noted) const;
    void fill();

    std::vector<Row> rows_;  ///< The steps of a run are neighbours.
    SharedDocument current_;
    QLabel* nothing_;
    QTreeWidget* tree_ = new QTreeWidget;
};

}  // namespace shardwright::gui
