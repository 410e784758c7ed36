#include "app/gui/checkpoint_list.h"

#include <QEvent>
#include <QHeaderView>
#include <algorithm>

#include "app/gui/common/job_runner.h"
#include "app/gui/common/widgets.h"
#include "core/base/units.h"
#include "views/text.h"
#include "views/toned_delegate.h"

namespace shardwright::gui {

using views::shown;

CheckpointList::CheckpointList(QWidget* parent)
    : QWidget(parent), nothing_(make_label(tr("Nothing is open"), Tone::muted)) {
    set_background(*tree_, "chrome");
    tree_->setObjectName("checkpoints");
    tree_->setAccessibleName(tr("Checkpoints"));
    tree_->setColumnCount(2);
    tree_->setHeaderHidden(true);
    tree_->setIndentation(12);
    tree_->setUniformRowHeights(true);
    tree_->setTextElideMode(Qt::ElideMiddle);
    tree_->setItemDelegate(new views::TonedDelegate(this));
    tree_->header()->setStretchLastSection(false);
    tree_->header()->setSectionResizeMode(0, QHeaderView::Stretch);
    tree_->header()->setSectionResizeMode(1, QHeaderView::ResizeToContents);
    tree_->header()->setResizeContentsPrecision(0);
    setFocusProxy(tree_);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(6, 14, 6, 0);
    for (QLabel* label : {make_section_title(tr("Checkpoints")), nothing_}) {
        label->setIndent(6);
        layout->addWidget(label);
    }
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
    if (!document->steps.empty()) {
        std::erase_if(rows_, [&](const Row& row) { return row.place.run == place.run; });
        for (const NotedPlace& step : document->steps) rows_.push_back({step});
        findResumption(document);
    }
    if (rowOf(place) == nullptr) rows_.push_back({{place, {}}});
    Row& row = *rowOf(place);
    row.document = current_ = document;
    const bool is_sound = document->checkpoint().damage.empty();
    if (place.run.empty() || !is_sound) {
        const QString size = shown(format_bytes(document->totals.bytes));
        row.note = !is_sound ? tr("damaged") : document->looks_like_adapter ? tr("adapter") : size;
        row.tone = is_sound ? Tone::muted : Tone::bad;
    }
    fill();
    emit placesChanged();
    emit currentChanged();
}

void CheckpointList::findResumption(const SharedDocument& run) {
    auto* finder = new JobRunner(this);
    finder->start([run](Progress& progress) { return resumption_notes(*run, progress); },
                  [this, finder](const std::vector<NotedPlace>& notes) {
                      finder->deleteLater();
                      for (const NotedPlace& noted : notes) {
                          Row* row = rowOf(noted.place);
                          if (row != nullptr && row->tone != Tone::bad) static_cast<NotedPlace&>(*row) = noted;
                      }
                      fill();
                  },
                  [this, finder, path = run->place.run](const Error& error) {
                      finder->deleteLater();
                      for (Row& row : rows_) {
                          if (row.place.run != path) continue;
                          row.heading = {{}, tr("does not resume"), Tone::warning, shown(error.what())};
                      }
                      fill();
                  });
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
    closeIf([closed = current_->place](const Place& place) {
        return place == closed || (!closed.run.empty() && place.run == closed.run);
    });
}

void CheckpointList::closeAllIn(const std::filesystem::path& folder) {
    closeIf([&](const Place& place) { return (place.opened() / "").native().starts_with((folder / "").native()); });
}

void CheckpointList::closeIf(const std::function<bool(const Place&)>& is_closed) {
    if (std::erase_if(rows_, [&](const Row& row) { return is_closed(row.place); }) == 0) return;
    if (current_ && is_closed(current_->place)) {
        current_ = nullptr;
        for (const Row& row : rows_) {
            if (row.document) current_ = row.document;
        }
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

QString CheckpointList::nameOf(const std::filesystem::path& opened) const {
    const std::filesystem::path name = opened.filename();
    // Two checkpoints are often both called "ckpt".
    const bool has_namesake = std::ranges::any_of(
        rows_, [&](const Row& row) { return row.place.opened() != opened && row.place.opened().filename() == name; });
    return shown((has_namesake ? opened.parent_path().filename() / name : name).string());
}

QTreeWidgetItem* CheckpointList::addItem(QTreeWidgetItem* parent, const QString& name, const NotedPlace& noted) const {
    auto* item = new QTreeWidgetItem({name, noted.note});
    item->setForeground(1, views::color_of(noted.tone, palette()));
    item->setTextAlignment(1, Qt::AlignRight | Qt::AlignVCenter);
    const QString tip = views::plain_tool_tip((shown(noted.path.string()) + '\n' + noted.remark).trimmed());
    for (const int column : {0, 1}) item->setToolTip(column, tip);
    parent->addChild(item);
    return item;
}

void CheckpointList::fill() {
    const QSignalBlocker quiet(tree_);
    tree_->clear();
    std::filesystem::path run;
    QTreeWidgetItem* heading = nullptr;
    for (Row& row : rows_) {
        const bool starts_run = std::exchange(run, row.place.run) != row.place.run;
        if (run.empty()) {
            row.path = row.place.path;
            row.item = addItem(tree_->invisibleRootItem(), nameOf(row.path), row);
            continue;
        }
        if (starts_run) {
            row.heading.path = run;
            heading = addItem(tree_->invisibleRootItem(), nameOf(run), row.heading);
            heading->setFlags(Qt::ItemIsEnabled);
        }
        row.item = addItem(heading, row.place.name(), row);
    }
    tree_->expandAll();
    nothing_->setVisible(rows_.empty());
    markCurrent();
}

void CheckpointList::changeEvent(QEvent* event) {
    if (event->type() == QEvent::PaletteChange) fill();
    QWidget::changeEvent(event);
}

}  // namespace shardwright::gui
