#pragma once

#include <QStyledItemDelegate>

#include "views/colors.h"

namespace shardwright::views {

/// The role in which a model gives the length of a cell's bar, from 0 to 1.
inline constexpr int share_role = Qt::UserRole;

/// Draws a cell's text over a bar, which starts at the side that the text is aligned to.
class ShareBarDelegate : public QStyledItemDelegate {
public:
    ShareBarDelegate(Tone tone, QObject* parent) : QStyledItemDelegate(parent), tone_(tone) {}

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override;

private:
    Tone tone_;
};

}  // namespace shardwright::views
