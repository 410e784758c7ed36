#include "app/gui/checkpoint_list.h"

#include <QEvent>
#include <QHeaderView>
#include <algorithm>

#include "app/gui/widgets.h"
#include "views/text.h"

namespace shardwright::gui {

CheckpointList::CheckpointList(QWidget* parent) : QWidget(parent) {
    set_background(*tree_, "chrome");
    tree_->setObjectName("checkpoints");
    tree_->setAccessibleName(tr("Checkpoints"));
    tree_->setColumnCount(2);
    tree_->setHeaderHidden(true);
    tree_->setIndentation(12);
    tree_->setTextElideMode(Qt::ElideMiddle);
    tree_->header()->setStretchLastSection(false);
    tree_->header()->setSectionResizeMode(0, QHeaderView::Stretch);
    tree_->header()->setSectionResizeMode(1, QHeaderView::ResizeToContents);
    QLabel* title = make_section_title(tr("Checkpoints"));
    title->setIndent(6);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(6, 14, 6, 0);
    layout->addWidget(title);
    layout->addWidget(tree_);
    connect(tree_, &QTreeWidget::currentItemChanged, this, [this](const QTreeWidgetItem* item) {
        const auto row = std::ranges::find(rows_, item, &Row::item);
        if (row != rows_.end()) choose(row->place);
    });
}

CheckpointList::Row* CheckpointList::rowOf(const Place& place) {
    const auto row = std::ranges::find(rows_, place, &Row::place);
    return row == rows_.end() ? nullptr : &*row;
}

void CheckpointList::add(const SharedDocument& document) {
    const Place& place = document->place;
    if (!document->steps.empty()) std::erase_if(rows_, [&](const Row& row) { return row.place.run == place.run; });
    for (const NotedPlace& step : document->steps) rows_.push_back({step});
    if (rowOf(place) == nullptr) rows_.push_back({{place, {}}});
    Row& row = *rowOf(place);
    row.document = current_ = document;
    const bool is_sound = document->checkpoint().damage.empty();
    if (place.run.empty() || !is_sound) {
        const QString size = views::shown(format_bytes(document->totals.bytes));
        row.note = !is_sound ? tr("damaged") : document->looks_like_adapter ? tr("adapter") : size;
        row.tone = is_sound ? Tone::muted : Tone::bad;
    }
    fill();
    emit placesChanged();
    emit currentChanged();
}

void CheckpointList::choose(const Place& place) {
    const Row* row = rowOf(place);
    if (row == nullptr || !row->document) {
        emit openRequested(place);
    } else if (std::exchange(current_, row->document) != row->document) {
        markCurrent();
        emit currentChanged();
    }
}

void CheckpointList::closeCurrent() {
    if (!current_) return;
    const Place closed = current_->place;
    std::erase_if(rows_, [&](const Row& row) {
        return row.place == closed || (!closed.run.empty() && row.place.run == closed.run);
    });
    current_ = nullptr;
    for (const Row& row : rows_) {
        if (row.document) current_ = row.document;
    }
    fill();
    emit placesChanged();
    emit currentChanged();
}

void CheckpointList::markCurrent() {
    const QSignalBlocker quiet(tree_);
    if (current_) tree_->setCurrentItem(rowOf(current_->place)->item);
}

std::vector<Place> CheckpointList::places() const {
    std::vector<Place> places(rows_.size());
    std::ranges::transform(rows_, places.begin(), &Row::place);
    return places;
}

void CheckpointList::fill() {
    const QSignalBlocker quiet(tree_);
    tree_->clear();
    std::filesystem::path run;
    QTreeWidgetItem* parent = tree_->invisibleRootItem();
    for (Row& row : rows_) {
        if (std::exchange(run, row.place.run) != row.place.run) {
            parent = run.empty() ? tree_->invisibleRootItem()
                                 : new QTreeWidgetItem(tree_, {views::shown(run.filename().string())});
            if (!run.empty()) parent->setFlags(Qt::ItemIsEnabled);
        }
        row.item = new QTreeWidgetItem(parent, {row.place.name(), row.note});
        row.item->setForeground(1, views::color_of(row.tone, palette()));
        row.item->setTextAlignment(1, Qt::AlignRight | Qt::AlignVCenter);
        const QString tip = views::plain_tool_tip((from_path(row.place.path) + '\n' + row.remark).trimmed());
        for (const int column : {0, 1}) row.item->setToolTip(column, tip);
    }
    tree_->expandAll();
    markCurrent();
}

void CheckpointList::changeEvent(QEvent* event) {
    if (event->type() == QEvent::PaletteChange) fill();
    QWidget::changeEvent(event);
}

}  // namespace shardwright::gui
