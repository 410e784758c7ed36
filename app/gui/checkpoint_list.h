#pragma once

#include <QTreeWidget>
#include <vector>

#include "app/gui/document.h"

namespace shardwright::gui {

/// The open checkpoints and runs. One checkpoint or step is current. A step is opened when it is first chosen.
class CheckpointList : public QWidget {
    Q_OBJECT

public:
    explicit CheckpointList(QWidget* parent = nullptr);

    /// Makes `document` current. It takes the place of one that was opened from the same place.
    void add(const SharedDocument& document);
    /// Makes it current, or asks for it to be opened.
    void choose(const Place& place);
    /// Of a run it closes all steps.
    void closeCurrent();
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
        QTreeWidgetItem* item = nullptr;
    };

    [[nodiscard]] Row* rowOf(const Place& place);
    void fill();

    std::vector<Row> rows_;  ///< The steps of a run are neighbours.
    SharedDocument current_;
    QTreeWidget* tree_ = new QTreeWidget;
};

}  // namespace shardwright::gui
