#include "views/share_bar_delegate.h"

#include <QPainter>

namespace shardwright::views {

void ShareBarDelegate::paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const {
    QStyledItemDelegate::paint(painter, option, index);
    const QRectF room = QRectF(option.rect).adjusted(2, 4, -2, -4);
    QRectF bar(room.topLeft(), QSizeF(room.width() * index.data(share_role).toDouble(), room.height()));
    if ((index.data(Qt::TextAlignmentRole).toInt() & Qt::AlignRight) != 0) bar.moveRight(room.right());
    painter->fillRect(bar, with_alpha(color_of(tone_, option.palette), 55));
}

}  // namespace shardwright::views
