#pragma once

#include <QStyledItemDelegate>

namespace shardwright::views {

/// Keeps the colour that a model gives a cell's text when its row is selected.
class TonedDelegate : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

protected:
    void initStyleOption(QStyleOptionViewItem* option, const QModelIndex& index) const override {
        QStyledItemDelegate::initStyleOption(option, index);
        option->palette.setBrush(QPalette::HighlightedText, option->palette.text());
    }
};

/// For text whose start tells most, in a view that elides elsewhere.
class TailElidingDelegate : public TonedDelegate {
public:
    using TonedDelegate::TonedDelegate;

protected:
    void initStyleOption(QStyleOptionViewItem* option, const QModelIndex& index) const override {
        TonedDelegate::initStyleOption(option, index);
        option->textElideMode = Qt::ElideRight;
    }
};

}  // namespace shardwright::views
