#pragma once

#include <QTreeView>

#include "views/name_tree_model.h"

namespace shardwright::gui {

/// A tree of NameNodes with size bars, which can be filtered.
class NameTreeView : public QTreeView {
    Q_OBJECT

public:
    /// `name` is for tests and screen readers.
    explicit NameTreeView(const QString& name, QWidget* parent = nullptr);

    /// As `NameTreeModel::setTree`.
    void setTree(std::shared_ptr<const NameNode> root);
    void setWords(const QString& words);

    [[nodiscard]] bool has(std::string_view name) const { return model_->indexOf(name).isValid(); }
    /// False if no node has that name, or the filter hides it.
    bool select(std::string_view name);
    /// Null if there is none.
    [[nodiscard]] const NameNode* currentNode() const;
    [[nodiscard]] std::string currentName() const;

signals:
    void currentNodeChanged();

private:
    void unfold();

    bool is_filtered_ = false;
    views::NameTreeModel* model_ = new views::NameTreeModel(this);
    views::NameFilterProxy* proxy_ = new views::NameFilterProxy(this);
};

}  // namespace shardwright::gui
