#include "app/gui/browse/name_tree_view.h"

#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>

#include "app/gui/common/disposal.h"
#include "views/share_bar_delegate.h"
#include "views/toned_delegate.h"

namespace shardwright::gui {
namespace {

using views::NameTreeModel;
using views::OutlineRow;

/// Further matches stay folded, since laying out a row takes time whether it is in sight or not.
constexpr int most_unfolded_rows = 1000;

}  // namespace

NameTreeView::NameTreeView(const QString& name, QWidget* parent) : QTreeView(parent) {
    setObjectName(name.toLower());
    setAccessibleName(name);
    QTreeView::setModel(model_);
    setUniformRowHeights(true);
    setIndentation(14);
    setTextElideMode(Qt::ElideMiddle);
    setItemDelegate(new views::TonedDelegate(this));
    setItemDelegateForColumn(NameTreeModel::size_column, new views::ShareBarDelegate(views::Tone::accent, this));
    header()->setStretchLastSection(false);
    header()->setSectionResizeMode(NameTreeModel::name_column, QHeaderView::Stretch);
    setColumnWidth(NameTreeModel::shape_column, fontMetrics().horizontalAdvance("32×28672×14336") + 12);
    setColumnWidth(NameTreeModel::type_column, fontMetrics().horizontalAdvance("f8e4m3") + 12);
    setColumnWidth(NameTreeModel::size_column, fontMetrics().horizontalAdvance("00.0 MB") + 24);
    setContextMenuPolicy(Qt::CustomContextMenu);
    header()->setSectionsClickable(true);
    header()->setSortIndicatorShown(true);
    header()->setSortIndicatorClearable(true);
    header()->setSortIndicator(-1, Qt::AscendingOrder);
    connect(header(), &QHeaderView::sortIndicatorChanged, this, [this](int column, Qt::SortOrder order) {
        order_ = column < 0 ? views::RowOrder()
                            : views::RowOrder{static_cast<views::RowOrder::Key>(column), order == Qt::DescendingOrder};
        filter();
    });
}

void NameTreeView::setMarks(std::shared_ptr<const views::RowMarks> marks) {
    model_->setMarks(std::move(marks));
    viewport()->update();
}

void NameTreeView::setOutline(SharedOutline root) {
    whole_ = std::move(root);
    chosen_ = nullptr;
    model_->setOutline(nullptr);
    model_->setMarks(nullptr);
    filter();
}

void NameTreeView::setWords(const QString& words) {
    if (std::exchange(words_, words.trimmed()) != words.trimmed()) filter();
}

void NameTreeView::filter() {
    filterer_.abandon();
    if (!whole_ || (words_.isEmpty() && order_ == views::RowOrder())) return present(whole_);
    filterer_.start(
        [whole = whole_, words = words_.toStdString(), order = order_](Progress& progress) {
            const auto both = share_off_thread(std::pair(whole, views::filtered(*whole, words, progress, order)));
            return SharedOutline(both, &both->second);
        },
        [this](const SharedOutline& matches) { present(matches); }, [this](const Error&) { present(nullptr); });
}

void NameTreeView::present(SharedOutline root) {
    model_->setOutline(std::move(root));
    int rows_left = most_unfolded_rows;
    if (model_->outline() && !words_.isEmpty()) unfold(*model_->outline(), rows_left);
    if (!markChosen()) scrollToTop();
}

void NameTreeView::unfold(const OutlineRow& row, int& rows_left) {
    rows_left -= static_cast<int>(row.children.size());
    for (const OutlineRow& child : row.children) {
        // The way to the first match is always open.
        if (child.children.empty() || (rows_left <= 0 && &child != row.children.data())) continue;
        const bool is_whole_match =
            child.tensor != nullptr && child.original != nullptr && child.original->bytes == child.bytes;
        if (is_whole_match && !words_.isEmpty()) continue;
        expand(model_->indexOf(&child));
        unfold(child, rows_left);
    }
}

bool NameTreeView::markChosen() {
    if (chosen_ == nullptr || !model_->outline()) return false;
    const auto stands_for_it = [this](const OutlineRow& row) { return row.original == chosen_; };
    const QModelIndex index =
        model_->indexOf(model_->outline() == whole_ ? chosen_ : views::find_row(*model_->outline(), stands_for_it));
    setCurrentIndex(index);
    scrollTo(index);
    return index.isValid();
}

bool NameTreeView::choose(const OutlineRow& row) {
    const bool is_new = std::exchange(chosen_, &row) != &row;
    const bool is_shown = markChosen();
    if (is_new) emit chosenChanged();
    return is_shown;
}

void NameTreeView::enter() {
    if (!currentIndex().isValid() && model_->outline()) {
        const auto is_leaf = [](const OutlineRow& row) { return row.children.empty() || row.tensor != nullptr; };
        setCurrentIndex(model_->indexOf(views::find_row(*model_->outline(), is_leaf)));
    }
    setFocus(Qt::ShortcutFocusReason);
}

const OutlineRow* NameTreeView::find(const views::RowTest& test) const {
    return whole_ ? views::find_row(*whole_, test) : nullptr;
}

void NameTreeView::currentChanged(const QModelIndex& current, const QModelIndex& previous) {
    QTreeView::currentChanged(current, previous);
    if (!current.isValid()) return;
    const OutlineRow* row = model_->rowAt(current);
    if (row->kind == OutlineRow::Kind::range) return;
    if (row->original != nullptr) row = row->original;
    if (std::exchange(chosen_, row) != row) emit chosenChanged();
}

void NameTreeView::keyPressEvent(QKeyEvent* event) {
    if (event->matches(QKeySequence::Copy) && chosen_ != nullptr && !chosen_->name().empty()) {
        QGuiApplication::clipboard()->setText(QString::fromStdString(std::string(chosen_->name())));
    } else if (event->key() == Qt::Key_Asterisk && currentIndex().isValid()) {
        int rows_left = most_unfolded_rows;
        scheduleDelayedItemsLayout();
        expand(currentIndex());
        unfold(*model_->rowAt(currentIndex()), rows_left);
    } else {
        QTreeView::keyPressEvent(event);
    }
}

void NameTreeView::fitColumns() {
    for (const int column : spare_columns_) showColumn(column);
    int room = width();
    for (int column = NameTreeModel::shape_column; column < NameTreeModel::column_count; ++column) {
        room -= columnWidth(column);
    }
    for (const int column : spare_columns_) {
        if (room >= fontMetrics().horizontalAdvance("post_attention_layernorm.weight")) break;
        room += columnWidth(column);
        hideColumn(column);
    }
}

void NameTreeView::resizeEvent(QResizeEvent* event) {
    QTreeView::resizeEvent(event);
    if (event->size().width() != event->oldSize().width()) fitColumns();
}

void NameTreeView::paintEvent(QPaintEvent* event) {
    QTreeView::paintEvent(event);
    if (!model_->outline() || model_->rowCount({}) > 0) return;
    QPainter painter(viewport());
    painter.setPen(views::color_of(views::Tone::muted, palette()));
    painter.drawText(viewport()->rect().adjusted(0, 24, 0, 0), Qt::AlignHCenter,
                     words_.isEmpty() ? tr("Nothing is stored") : tr("Nothing has all of these words"));
}

}  // namespace shardwright::gui
