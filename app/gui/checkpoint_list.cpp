#include "app/gui/checkpoint_list.h"

#include <QClipboard>
#include <QEvent>
#include <QGuiApplication>
#include <QHeaderView>
#include <QMenu>
#include <QScrollBar>
#include <algorithm>

#include "app/gui/common/path_text.h"
#include "app/gui/common/widgets.h"
#include "core/base/units.h"
#include "views/numbers.h"
#include "views/text.h"
#include "views/toned_delegate.h"

namespace shardwright::gui {

namespace {

using views::shown;

/// Beyond so many, a menu of all that is open would be no help.
constexpr std::ptrdiff_t most_comparisons = 24;

/// With the verdict, or the damage that its index shows, in place of the plain note.
NotedPlace as_shown(const Workspace& workspace, const Workspace::Row& row) {
    NotedPlace noted = row;
    if (row.place.run.empty()) {
        noted.path = row.place.path;
        noted.note = row.document->looks_like_adapter ? CheckpointList::tr("adapter")
                                                      : shown(format_bytes(row.document->totals.bytes));
    }
    const auto say = [&](const QString& word, Tone tone) {
        noted.note = word;
        noted.tone = tone;
    };
    if (row.is_outdated && row.tone == Tone::muted) say(CheckpointList::tr("changed"), Tone::warning);
    const Verdict* worst = workspace.verdictOn(row.place);
    if (worst != nullptr) say(worst->word, worst->tone);
    const bool is_damaged = row.document && !row.is_outdated && !row.document->checkpoint().damage.empty();
    if (is_damaged) say(CheckpointList::tr("damaged"), Tone::bad);
    for (const auto& [source, verdict] : row.verdicts) {
        const QString line = verdict.remark.isEmpty() ? verdict.word : verdict.remark;
        noted.remark += QString("\n%1  %2").arg(views::time_text(verdict.time), line);
    }
    return noted;
}

/// Two checkpoints are often both called "ckpt".
QString sidebar_name_of(const std::filesystem::path& opened, std::span<const Workspace::Row> rows) {
    QString name = short_name_of(opened);
    const std::filesystem::path* last = &opened;
    const bool has_namesake = std::ranges::any_of(rows, [&](const Workspace::Row& row) {
        const std::filesystem::path& other = row.place.opened();
        return other != *std::exchange(last, &other) && other != opened && short_name_of(other) == name;
    });
    if (!has_namesake) return name;
    const QString own = shown(opened.filename().string());
    return name == own ? shown(opened.parent_path().filename().string()) + '/' + name : name + '@' + own.left(7);
}

/// A long "org/name" breaks after its slash.
QString in_two_lines(QString name) {
    constexpr qsizetype longest_line = 20;
    const qsizetype slash = name.indexOf('/');
    return slash < 0 || name.size() <= longest_line ? name : name.insert(slash + 1, '\n');
}

}  // namespace

CheckpointList::CheckpointList(Workspace& workspace, QWidget* parent)
    : QWidget(parent), workspace_(workspace), nothing_(make_label(tr("Nothing is open"), Tone::muted)) {
    set_background(*tree_, "chrome");
    tree_->setObjectName("checkpoints");
    tree_->setAccessibleName(tr("Checkpoints"));
    tree_->setColumnCount(2);
    tree_->setHeaderHidden(true);
    tree_->setIndentation(12);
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
    tree_->setContextMenuPolicy(Qt::CustomContextMenu);
    connect(tree_, &QWidget::customContextMenuRequested, this, &CheckpointList::showMenu);
    connect(tree_, &QTreeWidget::currentItemChanged, this, [this](const QTreeWidgetItem* item) {
        // A right click asks about a step, and leaves the current one to compare it with.
        if (QGuiApplication::mouseButtons() == Qt::RightButton) return;
        if (const Workspace::Row* row = rowAt(item)) workspace_.choose(Place(row->place));
    });
    for (const auto signal : {&QTreeWidget::itemClicked, &QTreeWidget::itemActivated}) {
        connect(tree_, signal, this, &CheckpointList::chooseRun);
    }
    connect(&workspace_, &Workspace::placesChanged, this, &CheckpointList::fill);
    connect(&workspace_, &Workspace::currentChanged, this, &CheckpointList::markCurrent);
    connect(&workspace_, &Workspace::verdictChanged, this, [this](const Place& place) {
        if (QTreeWidgetItem* item = itemOf(place)) mark(*item, as_shown(workspace_, *rowAt(item)));
    });
}

const Workspace::Row* CheckpointList::rowAt(const QTreeWidgetItem* item) const {
    const auto found = std::ranges::find(items_, item);
    return found == items_.end() ? nullptr : &workspace_.rows()[found - items_.begin()];
}

QTreeWidgetItem* CheckpointList::itemOf(const Place& place) const {
    const Workspace::Row* row = workspace_.rowOf(place);
    return row == nullptr ? nullptr : items_.at(row - workspace_.rows().data());
}

void CheckpointList::chooseRun(const QTreeWidgetItem* heading) {
    if (heading->childCount() == 0) return;
    const std::filesystem::path run = rowAt(heading->child(0))->place.run;
    if (workspace_.current()->place.run != run) {
        Place latest = rowAt(heading->child(0))->place;
        for (const Workspace::Row& row : workspace_.rows()) {
            if (row.place.run == run && (row.document || row.tone == Tone::muted)) latest = row.place;
        }
        workspace_.choose(latest);
    }
    markCurrent();
    emit runChosen();
}

void CheckpointList::addComparisons(QMenu& menu, const Place& place) {
    const std::vector<Workspace::Row>& rows = workspace_.rows();
    const Workspace::Row* own = workspace_.rowOf(place);
    QMenu* others = menu.addMenu(tr("Compare &With"));
    others->setObjectName("compare with");
    for (const Workspace::Row& row : rows) {
        const bool is_near = std::abs(&row - own) <= most_comparisons / 2;
        if (&row == own || (!row.document && (!is_near || row.tone != Tone::muted))) continue;
        const QString name = row.place.run == place.run ? row.place.name() : row.place.title();
        const std::pair sides = &row < own ? std::pair(row.place, place) : std::pair(place, row.place);
        others->addAction(views::plain_menu_text(name, fontMetrics()), this,
                          [this, sides] { workspace_.compare(sides.first, sides.second); });
    }
    others->setEnabled(!others->isEmpty());
}

void CheckpointList::showMenu(const QPoint& at) {
    auto* menu = new QMenu(this);
    menu->setAttribute(Qt::WA_DeleteOnClose);
    const QTreeWidgetItem* item = tree_->itemAt(at);
    const Workspace::Row* row = rowAt(item);
    if (row != nullptr) {
        addComparisons(*menu, row->place);
        menu->addAction(tr("&Export…"), this, [this, place = row->place] { workspace_.exportModel(place); });
        menu->addAction(tr("Copy the &Path"), this, [path = row->place.run.empty() ? row->place.path : row->path] {
            QGuiApplication::clipboard()->setText(from_path(path));
        });
        menu->addSeparator();
    } else if (item != nullptr) {
        row = rowAt(item->child(0));
    }
    if (row == nullptr) return menu->deleteLater();
    menu->addAction(tr("&Close"), this, [this, opened = row->place.opened()] {
        workspace_.closeIf([&](const Place& place) { return place.opened() == opened; });
    });
    connect(menu, &QMenu::aboutToHide, this, &CheckpointList::markCurrent);
    menu->popup(tree_->viewport()->mapToGlobal(at));
}

void CheckpointList::closeCurrent() {
    if (!workspace_.current()) return;
    workspace_.closeIf([closed = workspace_.current()->place](const Place& place) {
        return place == closed || (!closed.run.empty() && place.run == closed.run);
    });
}

void CheckpointList::closeAllIn(const std::filesystem::path& folder) {
    workspace_.closeIf(
        [&](const Place& place) { return (place.opened() / "").native().starts_with((folder / "").native()); });
}

int CheckpointList::wantedWidth() const {
    constexpr int margins = 56;
    const auto width_of = [this](const QString& text) { return fontMetrics().size(0, text).width(); };
    // The notes share a column, and a step's may yet become the longest there is.
    const int beside_step = width_of(tr("resumes here")) + tree_->indentation();
    int widest = 0;
    for (int i = 0; i < tree_->topLevelItemCount(); ++i) {
        const QTreeWidgetItem* top = tree_->topLevelItem(i);
        widest = std::max(widest, width_of(top->text(0)) + width_of(top->text(1)));
        // The last step has the longest number.
        if (const int steps = top->childCount(); steps > 0) {
            widest = std::max(widest, width_of(top->child(steps - 1)->text(0)) + beside_step);
        }
    }
    return widest + margins;
}

void CheckpointList::markCurrent() {
    const QSignalBlocker quiet(tree_);
    if (workspace_.current()) tree_->setCurrentItem(itemOf(workspace_.current()->place));
}

void CheckpointList::setResumptionFailure(const std::filesystem::path& run, const QString& reason) {
    if (std::exchange(resumption_failures_[run], reason) != reason) fill();
}

void CheckpointList::mark(QTreeWidgetItem& item, const NotedPlace& noted) const {
    item.setText(1, noted.note);
    item.setForeground(1, views::color_of(noted.tone, palette()));
    item.setTextAlignment(1, Qt::AlignRight | Qt::AlignVCenter);
    const QString tip = views::plain_tool_tip((shown(noted.path.string()) + '\n' + noted.remark.trimmed()).trimmed());
    for (const int column : {0, 1}) item.setToolTip(column, tip);
}

void CheckpointList::fill() {
    const QSignalBlocker quiet(tree_);
    const int scrolled = tree_->verticalScrollBar()->value();
    const QString current = tree_->currentItem() != nullptr ? tree_->currentItem()->toolTip(0) : QString();
    tree_->clear();
    items_.clear();
    const std::vector<Workspace::Row>& rows = workspace_.rows();
    QList<QTreeWidgetItem*> tops;
    for (const Workspace::Row& row : rows) {
        const std::filesystem::path& run = row.place.run;
        if (run.empty() || &row == rows.data() || (&row - 1)->place.run != run) {
            tops << new QTreeWidgetItem({in_two_lines(sidebar_name_of(row.place.opened(), rows))});
            const QString& failure = resumption_failures_[run];
            mark(*tops.last(),
                 {{}, failure.isEmpty() ? QString() : tr("does not resume"), Tone::warning, failure, run});
        }
        items_.push_back(run.empty()
                             ? tops.last()
                             : new QTreeWidgetItem(tops.last(), {row.label.isEmpty() ? row.place.name() : row.label}));
        mark(*items_.back(), as_shown(workspace_, row));
    }
    tree_->addTopLevelItems(tops);
    tree_->expandAll();
    // A name has the whole width where there is no note beside it.
    for (QTreeWidgetItem* top : std::as_const(tops)) top->setFirstColumnSpanned(top->text(1).isEmpty());
    nothing_->setVisible(rows.empty());
    markCurrent();
    // A step that lands does not scroll the list.
    if (tree_->currentItem() != nullptr && tree_->currentItem()->toolTip(0) == current) {
        tree_->verticalScrollBar()->setValue(scrolled);
    }
}

void CheckpointList::changeEvent(QEvent* event) {
    if (event->type() == QEvent::PaletteChange) fill();
    QWidget::changeEvent(event);
}

}  // namespace shardwright::gui
