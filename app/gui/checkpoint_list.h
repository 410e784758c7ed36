#pragma once

#include <QTreeWidget>
#include <vector>

#include "app/gui/document.h"

namespace shardwright::gui {

/// The open checkpoints, of which one is current.
class CheckpointList : public QWidget {
    Q_OBJECT

public:
    explicit CheckpointList(QWidget* parent = nullptr);

    /// Makes `document` current. It takes the place of one with the same path.
    void add(const SharedDocument& document);
    void closeCurrent();
    /// Null if nothing is open.
    [[nodiscard]] SharedDocument current() const;

signals:
    void currentChanged();

private:
    std::vector<SharedDocument> documents_;  ///< One for each row.
    QTreeWidget* rows_ = new QTreeWidget;
};

}  // namespace shardwright::gui
