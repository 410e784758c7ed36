#include "views/check_table.h"

#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>
#include <QRegularExpression>
#include <QStyledItemDelegate>
#include <algorithm>

namespace shardwright::views {
namespace {

constexpr int most_lines = 12;
/// What the style takes of a cell's width, and a little more.
constexpr int side_room = 14;

/// Makes a row as high as its message needs at the width that the column has now.
class WrappingDelegate : public QStyledItemDelegate {
public:
    WrappingDelegate(const CheckModel& checks, QTreeView* view) : QStyledItemDelegate(view), checks_(checks) {}

    /// A tensor's name may break after any dot.
    [[nodiscard]] QString displayText(const QVariant& value, const QLocale& /*locale*/) const override {
        static const QRegularExpression dot_in_name(R"(\.(?=[A-Za-z_]))");
        return value.toString().replace(dot_in_name, ".\u200b");
    }

    [[nodiscard]] QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        const int width = static_cast<const QTreeView*>(parent())->columnWidth(index.column()) - side_room;
        const QFontMetrics& metrics = option.fontMetrics;
        const int needed =
            metrics.boundingRect(QRect(0, 0, width, 0), Qt::TextWordWrap, displayText(index.data(), {})).height();
        const int padding = checks_.startsCheck(index.row()) ? 12 : 8;
        return {width, std::clamp(needed, metrics.height(), most_lines * metrics.height()) + padding};
    }

private:
    const CheckModel& checks_;
};

/// Elides where the view would wrap.
class OneLineDelegate : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

protected:
    void initStyleOption(QStyleOptionViewItem* option, const QModelIndex& index) const override {
        QStyledItemDelegate::initStyleOption(option, index);
        option->features &= ~QStyleOptionViewItem::WrapText;
        option->textElideMode = Qt::ElideMiddle;
    }
};

}  // namespace

CheckTable::CheckTable(CheckModel& checks, QWidget* parent) : QTreeView(parent), checks_(checks) {
    setAccessibleName(tr("Checks"));
    setModel(&checks);
    header()->setSortIndicator(-1, Qt::AscendingOrder);
    setSortingEnabled(true);
    setRootIsDecorated(false);
    setWordWrap(true);
    setMouseTracking(true);
    setItemDelegate(new OneLineDelegate(this));
    setItemDelegateForColumn(CheckModel::message_column, new WrappingDelegate(checks, this));
    header()->setStretchLastSection(false);
    header()->setMinimumSectionSize(1);
    header()->setSectionResizeMode(CheckModel::message_column, QHeaderView::Stretch);
    for (const auto& [column, widest] :
         {std::pair(CheckModel::status_column, "MM"), std::pair(CheckModel::link_column, "Show in Browse"),
          std::pair(CheckModel::time_column, "0 min 00 s")}) {
        setColumnWidth(column, fontMetrics().horizontalAdvance(widest) + side_room);
    }
    fitNames();

    connect(header(), &QHeaderView::sectionResized, this, [this] { scheduleDelayedItemsLayout(); });
    connect(&checks, &CheckModel::rowsInserted, this, &CheckTable::fitNames);
    connect(this, &QTreeView::clicked, this, [this](const QModelIndex& index) {
        if (isLink(index)) follow(index.row());
    });
    connect(this, &QTreeView::doubleClicked, this, [this](const QModelIndex& index) {
        if (!isLink(index)) follow(index.row());  // A link was followed at the first click.
    });
    // Checks arrive in their own order.
    connect(&checks, &CheckModel::rowsInserted, this, [this](const QModelIndex&, int first) {
        if (checks_.startsCheck(first)) header()->setSortIndicator(-1, Qt::AscendingOrder);
    });
}

void CheckTable::showWhatMatters() {
    if (selectionModel()->hasSelection()) return;
    scrollToBottom();
    if (const int worst = checks_.worstRow(); worst >= 0) scrollTo(checks_.index(worst, 0));
}

void CheckTable::fitNames() {
    const int letter = fontMetrics().averageCharWidth();
    const int wanted = sizeHintForColumn(CheckModel::name_column) + side_room;
    setColumnWidth(CheckModel::name_column, std::clamp(wanted, 26 * letter, 46 * letter));
}

bool CheckTable::isLink(const QModelIndex& index) const {
    if (!index.isValid()) return false;
    if (index.column() == CheckModel::link_column) return checks_.linkAt(index.row()) != nullptr;
    return index.column() == CheckModel::message_column && checks_.asksForMore(index.row());
}

void CheckTable::follow(int row) {
    const Finding* finding = checks_.linkAt(row);
    finding != nullptr ? emit findingChosen(*finding) : checks_.listMore(row);
}

void CheckTable::drawRow(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const {
    QTreeView::drawRow(painter, option, index);
    if (!checks_.startsCheck(index.row())) return;
    painter->fillRect(0, option.rect.top(), viewport()->width(), 1, palette().color(QPalette::Mid));
}

void CheckTable::keyPressEvent(QKeyEvent* event) {
    const QModelIndex current = currentIndex();
    const bool is_enter = event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter;
    if (current.isValid() && is_enter) return follow(current.row());
    if (current.isValid() && event == QKeySequence::Copy) {
        return QGuiApplication::clipboard()->setText(
            current.siblingAtColumn(CheckModel::message_column).data().toString());
    }
    QTreeView::keyPressEvent(event);
}

void CheckTable::mouseMoveEvent(QMouseEvent* event) {
    viewport()->setCursor(isLink(indexAt(event->pos())) ? Qt::PointingHandCursor : Qt::ArrowCursor);
    QTreeView::mouseMoveEvent(event);
}

}  // namespace shardwright::views
