#include "app/gui/checkpoint_list.h"

#include <QHeaderView>
#include <algorithm>

#include "app/gui/widgets.h"
#include "core/base/units.h"
#include "views/text.h"

namespace shardwright::gui {

CheckpointList::CheckpointList(QWidget* parent) : QWidget(parent) {
    set_background(*rows_, "chrome");
    rows_->setObjectName("checkpoints");
    rows_->setColumnCount(2);
    rows_->setHeaderHidden(true);
    rows_->setRootIsDecorated(false);
    rows_->setTextElideMode(Qt::ElideMiddle);
    rows_->header()->setStretchLastSection(false);
    rows_->header()->setSectionResizeMode(0, QHeaderView::Stretch);
    rows_->header()->setSectionResizeMode(1, QHeaderView::ResizeToContents);
    QLabel* title = make_section_title(tr("Checkpoints"));
    title->setIndent(6);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(6, 14, 6, 0);
    layout->addWidget(title);
    layout->addWidget(rows_);
    connect(rows_, &QTreeWidget::currentItemChanged, this, &CheckpointList::currentChanged);
}

void CheckpointList::add(const SharedDocument& document) {
    const auto known = std::ranges::find(documents_, document->path, &Document::path);
    const auto row = static_cast<int>(known - documents_.begin());
    if (known == documents_.end()) {
        documents_.push_back(document);
        rows_->addTopLevelItem(new QTreeWidgetItem);
    } else {
        *known = document;
    }
    const bool is_sound = document->checkpoint().damage.empty();
    QTreeWidgetItem* item = rows_->topLevelItem(row);
    item->setText(0, document->title());
    item->setToolTip(0, views::plain_tool_tip(from_path(document->path)));
    item->setText(1, is_sound ? views::shown(format_bytes(document->totals.bytes)) : tr("damaged"));
    item->setForeground(1, views::color_of(is_sound ? Tone::muted : Tone::bad, palette()));
    item->setTextAlignment(1, Qt::AlignRight | Qt::AlignVCenter);
    {
        const QSignalBlocker quiet(rows_);
        rows_->setCurrentItem(item);
    }
    emit currentChanged();
}

void CheckpointList::closeCurrent() {
    const int row = rows_->currentIndex().row();
    if (row < 0) return;
    {
        const QSignalBlocker quiet(rows_);
        delete rows_->takeTopLevelItem(row);
    }
    documents_.erase(documents_.begin() + row);
    emit currentChanged();
}

SharedDocument CheckpointList::current() const {
    const int row = rows_->currentIndex().row();
    return row < 0 ? nullptr : documents_[row];
}

}  // namespace shardwright::gui
