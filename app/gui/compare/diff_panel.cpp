#include "app/gui/compare/diff_panel.h"

#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QKeyEvent>
#include <QMenu>
#include <QScrollBar>
#include <QShortcut>
#include <cmath>

#include "app/gui/common/disposal.h"
#include "core/base/units.h"
#include "views/numbers.h"
#include "views/share_bar_delegate.h"
#include "views/text.h"
#include "views/toned_delegate.h"

namespace shardwright::gui {
namespace {

using views::DiffColumn;
using views::shown;

/// In pixels. Below these, the maps get a view of their own, and the list loses the columns that tell least.
constexpr int least_height_for_both = 370;
constexpr int least_width_for_all_columns = 900;

struct Chip {
    DiffStatus status;
    const char* name;
    Tone tone;
    bool is_shown_at_zero;
};

constexpr std::array<Chip, diff_status_count> chips{{{DiffStatus::equal, "equal", Tone::good, true},
                                                     {DiffStatus::differs, "differ", Tone::bad, true},
                                                     {DiffStatus::only_left, "only left", Tone::warning, false},
                                                     {DiffStatus::only_right, "only right", Tone::warning, false},
                                                     {DiffStatus::renamed, "renamed", Tone::accent, false},
                                                     {DiffStatus::unreadable, "unreadable", Tone::bad, false}}};

QString title_of(DiffSection section) {
    return QStringList{DiffPanel::tr("Weights"), DiffPanel::tr("Optimizer"), DiffPanel::tr("Settings")}.value(
        static_cast<int>(section));
}

/// "left in rank 5 (__5_0.distcp)", or nothing if no shard of that side is known to differ.
QString shards_text(const Comparison& comparison, Side side) {
    const auto count = std::ranges::count(comparison.shards, side, &DifferingShard::side);
    if (count == 0) return {};
    const Shard& first = std::ranges::find(comparison.shards, side, &DifferingShard::side)->shard;
    const QString file = shown(first.file->name());
    const QString one = first.rank == unknown_rank ? file : DiffPanel::tr("rank %1 (%2)").arg(first.rank).arg(file);
    return DiffPanel::tr("%1 in %2").arg(shown(name_of(side)), count == 1 ? one : shown(counted(count, "shard")));
}

QString note_on(const DiffEntry& entry) {
    QStringList parts{shown(entry.reason())};
    if (entry.first_index) {
        if (entry.why().empty() && entry.unreadable.empty()) parts.clear();
        parts << DiffPanel::tr("%1 of %2 differ, the first at %3")
                     .arg(views::count_text(entry.differing), views::count_text(entry.compared),
                          views::index_text(*entry.first_index))
              << shards_text(entry, Side::left) << shards_text(entry, Side::right);
    }
    parts.removeAll(QString());
    return parts.join(" · ");
}

MapTrio::Side side_of(const Checkpoint& checkpoint, const std::string& name, const Compared& compared) {
    if (name.empty()) return {std::nullopt, {}, DiffPanel::tr("Not on this side")};
    if (const Tensor* tensor = checkpoint.find_tensor(name)) return {*tensor, checkpoint.mesh};
    return {std::nullopt, {}, compared.text.empty() ? DiffPanel::tr("A value, not a tensor") : shown(compared.text)};
}

/// The layers and experts of the entry's tensor that differ by much, or else all that differ if some do not.
std::vector<SliceBar::Mark> marks_around(const DiffEntry& entry, const Triage& triage) {
    std::vector<SliceBar::Mark> notable;
    std::vector<SliceBar::Mark> differing;
    bool has_equal = false;
    for (const DiffEntry& other : triage.in(entry.section)) {
        if (!other.cell || other.left_name != entry.left_name) continue;
        has_equal = has_equal || other.is_equal;
        if (other.is_equal) continue;
        const bool is_notable = !std::isfinite(other.max_abs) || other.against_peers > notable_ratio_to_peers;
        (is_notable ? notable : differing)
            .push_back({triage.map.box_of(*other.cell).origin, is_notable ? Tone::bad : Tone::warning});
    }
    if (has_equal) notable.insert(notable.end(), differing.begin(), differing.end());
    return notable;
}

class ReasonDelegate : public views::TailElidingDelegate {
public:
    using TailElidingDelegate::TailElidingDelegate;

protected:
    void initStyleOption(QStyleOptionViewItem* option, const QModelIndex& index) const override {
        constexpr int padding = 12;
        TailElidingDelegate::initStyleOption(option, index);
        const bool fits = option->fontMetrics.horizontalAdvance(option->text) + padding <= option->rect.width();
        if (!fits) option->text = index.data(views::gist_role).toString();
    }
};

QPushButton* make_arrow(const QString& text, const char* name, const QString& purpose, const QKeySequence& keys) {
    auto* button = new QPushButton(text);
    button->setObjectName(name);
    button->setProperty("role", "narrow");
    // The button's own shortcut would act only after an animation, and drop a key that is held.
    QObject::connect(new QShortcut(keys, button), &QShortcut::activated, button, &QPushButton::click);
    button->setAccessibleName(purpose);
    button->setToolTip(purpose + " (" + keys.toString(QKeySequence::NativeText) + ")");
    return button;
}

}  // namespace

DiffPanel::DiffPanel(QWidget* status, QWidget* parent) : Filler(parent) {
    setUpTable();
    arrangements_->addWidget(table_);
    arrangements_->addWidget(grid_);
    maps_->layout()->setContentsMargins(0, 6, 0, 0);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addLayout(makeToolbar());
    layout->addLayout(makeCounts(status));
    layout->addWidget(make_splitter(Qt::Vertical, {arrangements_, maps_}, {2500, 2500}), 1);
    layout->addWidget(note_);
    note_->setObjectName("difference note");
    setMinimumHeight(220);

    connect(grid_, &DiffGrid::entryChosen, this, &DiffPanel::choose);
    connect(grid_, &DiffGrid::entryActivated, this, [this] { browse(Side::right); });
    connect(grid_, &DiffGrid::menuRequested, this, &DiffPanel::offerActions);
    connect(&maps_->slices(), &SliceBar::planeChanged, this, [this] {
        // The name and the figures above the maps must be those of the layer that they show.
        const DiffEntry* entry = current();
        if (entry == nullptr || !entry->cell) return;
        const std::size_t cell =
            results_.triage->map.tensor_of(*entry->cell).cell_at(maps_->slices().plane().box.origin);
        const auto found = std::ranges::find(results_.triage->entries, cell, &DiffEntry::cell);
        if (cell != entry->cell && found != results_.triage->entries.end()) choose(*found);
    });
    clear({}, {});
}

void DiffPanel::setUpTable() {
    table_->setRootIsDecorated(true);
    table_->setIndentation(14);
    table_->setExpandsOnDoubleClick(false);
    table_->setItemDelegate(new views::TonedDelegate(this));
    table_->setItemDelegateForColumn(static_cast<int>(DiffColumn::relative),
                                     new views::ShareBarDelegate(Tone::bad, this));
    table_->setItemDelegateForColumn(static_cast<int>(DiffColumn::why), new ReasonDelegate(this));
    table_->setContextMenuPolicy(Qt::CustomContextMenu);
    table_->installEventFilter(this);
    QHeaderView* header = table_->header();
    for (const DiffColumn column : {DiffColumn::name, DiffColumn::left, DiffColumn::right}) {
        header->setSectionResizeMode(static_cast<int>(column), QHeaderView::Stretch);
    }
    for (int column = static_cast<int>(DiffColumn::share); column < views::diff_column_count; ++column) {
        const bool has_bar = column == static_cast<int>(DiffColumn::relative);
        table_->setColumnWidth(column, fontMetrics().horizontalAdvance("0.000000") + (has_bar ? 50 : 24));
    }
    header->setSectionsClickable(true);
    header->setSortIndicatorShown(true);
    header->setSortIndicatorClearable(true);
    header->setSortIndicator(-1, Qt::AscendingOrder);

    connect(header, &QHeaderView::sortIndicatorChanged, this, [this](int column, Qt::SortOrder order) {
        query_.sorted_by = column < 0 ? std::nullopt : std::optional(static_cast<DiffColumn>(column));
        query_.is_descending = order == Qt::DescendingOrder;
        chosen_.clear();
        has_user_chosen_ = true;
        list();
    });
    connect(table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this, [this] {
        if (is_listing_) return;
        if (const DiffEntry* entry = current()) chosen_ = entry->name;
        has_user_chosen_ = true;
        showCurrent();
    });
    connect(table_, &QTreeView::doubleClicked, this, [this] { browse(Side::right); });
    connect(table_, &QWidget::customContextMenuRequested, this,
            [this](const QPoint& at) { offerActions(table_->viewport()->mapToGlobal(at)); });
}

QLayout* DiffPanel::makeToolbar() {
    auto* toolbar = new QHBoxLayout;
    toolbar->setSpacing(4);
    for (const DiffSection section : diff_sections) {
        QPushButton* button = make_toggle({}, "segment");
        button->setObjectName("of " + shown(name_of(section)));
        sections_->addButton(button, static_cast<int>(section));
        toolbar->addWidget(button);
    }
    filter_->setObjectName("difference filter");
    filter_->setAccessibleName(tr("Filter"));
    filter_->setPlaceholderText(tr("Filter: words, or *.experts.17.*"));
    filter_->setClearButtonEnabled(true);
    filter_->installEventFilter(this);
    toolbar->addSpacing(8);
    toolbar->addWidget(filter_, 1);
    toolbar->addSpacing(8);
    QPushButton* previous = make_arrow("↑", "previous difference", tr("Previous difference"), tr("Shift+F3"));
    QPushButton* next = make_arrow("↓", "next difference", tr("Next difference"), tr("F3"));
    toolbar->addWidget(previous);
    toolbar->addWidget(next);

    connect(previous, &QPushButton::clicked, this, [this] { step(false); });
    connect(next, &QPushButton::clicked, this, [this] { step(true); });
    connect(sections_, &QButtonGroup::idClicked, this, [this](int id) {
        has_user_chosen_ = true;
        chosen_.clear();
        showSection(static_cast<DiffSection>(id));
    });
    connect(filter_, &QLineEdit::textChanged, this, [this](const QString& words) {
        query_.words = words.toStdString();
        list();
    });
    return toolbar;
}

QLayout* DiffPanel::makeCounts(QWidget* status) {
    auto* row = new QHBoxLayout;
    for (std::size_t i = 0; i < chips.size(); ++i) {
        row->addWidget(counts_[i] = make_toggle({}, "chip"));
        counts_[i]->setObjectName(chips[i].name);
        counts_[i]->setToolTip(tr("List only these"));
        counts_[i]->setMinimumWidth(1);
        connect(counts_[i], &QPushButton::clicked, this, [this, i](bool is_on) {
            query_.only = is_on ? std::optional(chips[i].status) : std::nullopt;
            has_user_chosen_ = true;
            list();
        });
    }
    row->addSpacing(4);
    row->addWidget(status, 100);
    row->addStretch(1);
    for (const QString& name : {tr("List"), tr("By layer"), tr("Maps")}) {
        QPushButton* button = make_toggle(name, "tab");
        button->setObjectName(name.toLower());
        button->setChecked(views_->buttons().isEmpty());
        views_->addButton(button, static_cast<int>(views_->buttons().size()));
        row->addWidget(button);
    }
    connect(views_, &QButtonGroup::idClicked, this, &DiffPanel::arrange);
    return row;
}

void DiffPanel::arrange() {
    const auto button = [this](View view) { return views_->button(static_cast<int>(view)); };
    const bool is_of_settings = query_.section == DiffSection::settings;
    const bool is_low = height() < least_height_for_both;
    const DiffEntry* entry = current();
    const bool has_maps = !is_of_settings || (entry != nullptr && (entry->left.dtype || entry->right.dtype));
    button(View::by_layer)->setVisible(!is_of_settings);
    button(View::maps)->setVisible(is_low && has_maps);
    if (views_->checkedButton()->isHidden()) button(View::list)->setChecked(true);
    arrangements_->setCurrentIndex(button(View::by_layer)->isChecked() ? 1 : 0);
    arrangements_->setVisible(!button(View::maps)->isChecked());
    maps_->setVisible(is_low ? button(View::maps)->isChecked() : has_maps);
    note_->setText(entry != nullptr && entry->status != DiffStatus::equal ? note_on(*entry) : QString());
    note_->setVisible(maps_->isHidden() && !is_of_settings && !note_->text().isEmpty());

    for (int i = 1; i < views::diff_column_count; ++i) {
        const auto column = static_cast<DiffColumn>(i);
        const bool is_of_a_side = column == DiffColumn::left || column == DiffColumn::right;
        const bool is_spared =
            width() < least_width_for_all_columns && (column == DiffColumn::cosine || column == DiffColumn::share);
        table_->setColumnHidden(i, is_of_a_side != is_of_settings || is_spared);
    }
    const int least_for_reasons = fontMetrics().horizontalAdvance(tr("Blocks in another order")) + 14;
    table_->setColumnWidth(static_cast<int>(DiffColumn::why), std::max(least_for_reasons, (width() - 300) / 4));
}

void DiffPanel::resizeEvent(QResizeEvent* /*event*/) {
    arrange();
}

bool DiffPanel::eventFilter(QObject* watched, QEvent* event) {
    if (event->type() != QEvent::KeyPress) return false;
    const auto* key = static_cast<QKeyEvent*>(event);
    const bool is_enter = (key->key() == Qt::Key_Return || key->key() == Qt::Key_Enter) &&
                          !key->modifiers().testFlag(Qt::ControlModifier);
    if (watched == filter_ && key->key() == Qt::Key_Escape) {
        filter_->clear();
    } else if (watched == filter_ && (is_enter || key->key() == Qt::Key_Down)) {
        table_->setFocus(Qt::ShortcutFocusReason);
    } else if (watched == table_ && is_enter) {
        browse(Side::right);
    } else {
        return false;
    }
    return true;
}

void DiffPanel::clear(const QString& left, const QString& right) {
    has_user_chosen_ = false;
    query_.only.reset();
    model_->setSideTitles(left, right);
    maps_->setTitles({left, right, tr("Right − left, with the left's shards")});
    results_ = {};
    chosen_.clear();
    lister_.abandon();
    grid_->setEntries(results_.triage, query_.section);
    present(nullptr);
    showCounts();
}

void DiffPanel::showResults(const Results& results) {
    results_ = results;
    if (has_user_chosen_) return list();
    const Triage& triage = *results.triage;
    const auto* first =
        std::ranges::find_if(diff_sections, [&](DiffSection one) { return triage.differences(one) > 0; });
    const DiffEntry* standout = triage.standout();
    chosen_ = standout != nullptr ? standout->name : "";
    showSection(first != diff_sections.end() ? *first
                : triage.entries.empty()     ? DiffSection::weights
                                             : triage.entries.front().section);
}

void DiffPanel::showSection(DiffSection section) {
    query_.section = section;
    query_.only.reset();
    list();
}

void DiffPanel::showCounts() {
    const Triage& triage = *results_.triage;
    for (const DiffSection section : diff_sections) {
        QAbstractButton* button = sections_->button(static_cast<int>(section));
        const auto differences = static_cast<std::int64_t>(triage.differences(section));
        button->setText(title_of(section) + (differences > 0 ? " · " + views::count_text(differences) : ""));
        button->setToolTip(shown(triage.summary(section)));
        button->setVisible(!triage.in(section).empty() || section == query_.section);
        button->setChecked(section == query_.section);
    }
    for (std::size_t i = 0; i < chips.size(); ++i) {
        const std::size_t count = triage.count(query_.section, chips[i].status);
        counts_[i]->setText(views::count_text(static_cast<std::int64_t>(count)) + ' ' + chips[i].name);
        counts_[i]->setVisible(count > 0 || chips[i].is_shown_at_zero);
        counts_[i]->setChecked(query_.only == chips[i].status);
        set_tone(*counts_[i], count > 0 ? chips[i].tone : Tone::muted);
    }
}

void DiffPanel::list() {
    showCounts();
    grid_->setEntries(results_.triage, query_.section);
    lister_.start([triage = results_.triage, query = query_](
                      Progress& progress) { return share_off_thread(views::DiffRows::of(triage, query, progress)); },
                  [this](const std::shared_ptr<const views::DiffRows>& rows) { present(rows); },
                  [this](const Error& error) { emit failed(shown(error.what())); });
}

void DiffPanel::present(const std::shared_ptr<const views::DiffRows>& rows) {
    const int scrolled = table_->verticalScrollBar()->value();
    const bool stays = has_user_chosen_ && !chosen_.empty() && chosen_ == pictured_;
    is_listing_ = true;
    model_->setRows(rows);
    const QModelIndex found = model_->indexOf(chosen_);
    // A group shows its worst member without being unfolded.
    const QModelIndex shown_row = found.parent().isValid() && found.row() == 0 && !stays ? found.parent() : found;
    table_->setCurrentIndex(found.isValid() ? shown_row : model_->index(0, 0, {}));
    if (stays && found.isValid()) table_->verticalScrollBar()->setValue(scrolled);
    is_listing_ = false;
    showCurrent();
}

const DiffEntry* DiffPanel::current() const {
    const views::DiffRow* row = model_->rowAt(table_->currentIndex());
    return row != nullptr ? row->entry : nullptr;
}

bool DiffPanel::select(const std::string& name) {
    const std::vector<DiffEntry>& entries = results_.triage->entries;
    const auto found = std::ranges::find_if(entries, [&](const DiffEntry& entry) {
        return !name.empty() && (entry.name == name || entry.left_name == name || entry.right_name == name);
    });
    if (found != entries.end()) choose(*found);
    return found != entries.end();
}

void DiffPanel::choose(const DiffEntry& entry) {
    has_user_chosen_ = true;
    chosen_ = entry.name;
    if (const QModelIndex listed = model_->indexOf(chosen_); listed.isValid()) return table_->setCurrentIndex(listed);
    query_.section = entry.section;
    query_.only = entry.status == DiffStatus::equal ? std::optional(entry.status) : std::nullopt;
    filter_->clear();
    list();
}

void DiffPanel::step(bool is_forward) {
    const DiffEntry* entry = current();
    const bool is_among_differences = entry != nullptr && entry->status != DiffStatus::equal;
    const QModelIndex next = model_->neighbourOf(table_->currentIndex(), is_forward);
    if (is_among_differences && next.isValid()) return table_->setCurrentIndex(next);
    if (!query_.words.empty()) return table_->setCurrentIndex(model_->neighbourOf({}, is_forward));
    // On to the next section that has any, and round to the first.
    const std::size_t count = diff_sections.size();
    for (std::size_t turn = is_among_differences ? 1 : 0; turn <= count; ++turn) {
        const auto section =
            diff_sections[(static_cast<std::size_t>(query_.section) + (is_forward ? turn : count - turn)) % count];
        const auto differing = results_.triage->in(section).first(results_.triage->differences(section));
        if (differing.empty()) continue;
        if (section == query_.section && is_among_differences) {
            return table_->setCurrentIndex(model_->neighbourOf({}, is_forward));
        }
        return choose(is_forward ? differing.front() : differing.back());
    }
}

void DiffPanel::showCurrent() {
    const DiffEntry* entry = current();
    const std::string name = entry != nullptr ? entry->name : "";
    const bool is_new = std::exchange(pictured_, name) != name;
    arrange();
    grid_->setCurrent(entry != nullptr ? entry->cell : std::nullopt);
    if (entry == nullptr || !results_.sides) return maps_->clear();
    const ModelMap& map = results_.triage->map;
    const bool is_stacked = entry->cell && map.tensor_of(*entry->cell).is_stacked();
    if (is_new) {
        maps_->showSides(shown(name), side_of(results_.sides->left, entry->left_name, entry->left),
                         side_of(results_.sides->right, entry->right_name, entry->right),
                         entry->first_index.value_or(is_stacked ? map.box_of(*entry->cell).origin : Dims()),
                         is_stacked ? &map.tensor_of(*entry->cell) : nullptr);
    }
    if (is_stacked) maps_->slices().setMarks(marks_around(*entry, *results_.triage));
    maps_->setNote(note_on(*entry));
}

void DiffPanel::browse(Side side) {
    const DiffEntry* entry = current();
    if (entry == nullptr) return;
    if (entry->right_name.empty() || entry->left_name.empty()) {
        side = entry->left_name.empty() ? Side::right : Side::left;
    }
    Spot spot{side == Side::left ? entry->left_name : entry->right_name};
    if (entry->cell) {
        spot.layer = results_.triage->map.cells[*entry->cell].layer;
        spot.expert = results_.triage->map.cells[*entry->cell].expert;
    }
    // Where most elements differ, the first is of no interest.
    if (entry->differing * 1000 < entry->compared) spot.index = entry->first_index;
    emit browseRequested(side, spot);
}

void DiffPanel::offerActions(const QPoint& where) {
    const DiffEntry* entry = current();
    if (entry == nullptr) return;
    auto* menu = new QMenu(this);
    menu->setObjectName("difference menu");
    menu->setAttribute(Qt::WA_DeleteOnClose);
    menu->addAction(tr("Browse the &Left"), this, [this] { browse(Side::left); })
        ->setEnabled(!entry->left_name.empty());
    menu->addAction(tr("Browse the &Right"), this, [this] { browse(Side::right); })
        ->setEnabled(!entry->right_name.empty());
    if (entry->cell && results_.triage->map.module_of(*entry->cell).has_layers) {
        menu->addAction(
            tr("List It in &Every Layer"), this,
            [this, module = shown(results_.triage->map.module_of(*entry->cell).name)] { filter_->setText(module); });
    }
    menu->addSeparator();
    menu->addAction(tr("&Copy the Name"), this,
                    [name = QString::fromStdString(entry->name)] { QGuiApplication::clipboard()->setText(name); });
    menu->popup(where);
}

}  // namespace shardwright::gui
