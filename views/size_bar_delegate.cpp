#include "views/size_bar_delegate.h"

#include <QPainter>

#include "views/colors.h"
#include "views/name_tree_model.h"

namespace shardwright::views {

void SizeBarDelegate::paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const {
    QStyledItemDelegate::paint(painter, option, index);
    QRectF bar = QRectF(option.rect).adjusted(2, 4, -2, -4);
    bar.setLeft(bar.right() - bar.width() * index.data(NameTreeModel::share_role).toDouble());
    painter->fillRect(bar, with_alpha(color_of(Tone::accent, option.palette), 45));
}

}  // namespace shardwright::views
