#include "app/gui/name_tree_view.h"

#include <QHeaderView>

namespace shardwright::gui {

using views::NameTreeModel;

NameTreeView::NameTreeView(const QString& name, QWidget* parent) : QTreeView(parent) {
    setObjectName(name.toLower());
    setAccessibleName(name);
    proxy_->setSourceModel(model_);
    QTreeView::setModel(proxy_);
    setUniformRowHeights(true);
    setIndentation(14);
    setItemDelegateForColumn(NameTreeModel::size_column, new views::ShareBarDelegate(views::Tone::accent, this));
    header()->setStretchLastSection(false);
    header()->setSectionResizeMode(NameTreeModel::name_column, QHeaderView::Stretch);
    setColumnWidth(NameTreeModel::shape_column, fontMetrics().horizontalAdvance("32×28672×14336") + 12);
    setColumnWidth(NameTreeModel::type_column, fontMetrics().horizontalAdvance("f8e4m3") + 12);
    setColumnWidth(NameTreeModel::size_column, fontMetrics().horizontalAdvance("00.0 MB") + 24);
    connect(selectionModel(), &QItemSelectionModel::currentRowChanged, this, &NameTreeView::currentNodeChanged);
}

void NameTreeView::setTree(std::shared_ptr<const NameNode> root) {
    model_->setTree(std::move(root));
    unfold();
}

void NameTreeView::setWords(const QString& words) {
    is_filtered_ = !words.trimmed().isEmpty();
    proxy_->setWords(words);
    unfold();
}

void NameTreeView::unfold() {
    if (is_filtered_) return expandAll();
    collapseAll();
    scrollTo(currentIndex());
}

bool NameTreeView::select(std::string_view name) {
    const QModelIndex found = proxy_->mapFromSource(model_->indexOf(name));
    if (!found.isValid()) return false;
    setCurrentIndex(found);
    scrollTo(found);
    return true;
}

const NameNode* NameTreeView::currentNode() const {
    return currentIndex().isValid() ? model_->nodeAt(proxy_->mapToSource(currentIndex())) : nullptr;
}

std::string NameTreeView::currentName() const {
    return model_->nameAt(proxy_->mapToSource(currentIndex()));
}

}  // namespace shardwright::gui
