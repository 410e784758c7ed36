#pragma once

#include <QStyledItemDelegate>

namespace shardwright::views {

/// Draws a NameTreeModel's size over a bar whose length is the node's share of the checkpoint.
class SizeBarDelegate : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override;
};

}  // namespace shardwright::views
