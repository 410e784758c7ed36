#pragma once

#include <QPlainTextEdit>
#include <QSplitter>
#include <QStackedWidget>
#include <QTreeView>

#include "app/gui/widgets.h"
#include "core/checkpoint/name_tree.h"
#include "views/shard_table_model.h"

namespace shardwright::gui {

/// All about one node of the name tree: a tensor's shards, a value's text, or a group's totals.
class DetailPanel : public QWidget {
    Q_OBJECT

public:
    explicit DetailPanel(QWidget* parent = nullptr);

    /// Keeps no reference to `node`.
    void showNode(const QString& name, const NameNode& node);
    void clear();

private:
    void showTensor(const Tensor& tensor);

    QLabel* title_ = make_title();
    QLabel* subtitle_ = make_paragraph({}, Tone::muted);
    QStackedWidget* body_ = new QStackedWidget;
    QWidget* nothing_ = new QWidget;
    QSplitter* shards_ = new QSplitter(Qt::Vertical);
    QPlainTextEdit* value_ = new QPlainTextEdit;
    views::ShardMap* map_ = new views::ShardMap;
    QTreeView* table_ = new QTreeView;
    views::ShardTableModel* table_model_ = new views::ShardTableModel(this);
};

}  // namespace shardwright::gui
