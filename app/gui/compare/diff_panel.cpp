#include "app/gui/compare/diff_panel.h"

#include <QButtonGroup>
#include <QHeaderView>
#include <QScrollArea>
#include <QScrollBar>

#include "views/numbers.h"
#include "views/share_bar_delegate.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::DiffModel;
using views::DiffRow;
using views::shown;
using views::Verdict;

struct Chip {
    Verdict verdict;
    const char* name;
    Tone tone;
    bool is_shown_at_zero;
};

constexpr std::array<Chip, views::verdict_count> chips{{{Verdict::equal, "equal", Tone::good, true},
                                                        {Verdict::differs, "differ", Tone::bad, true},
                                                        {Verdict::only_left, "only left", Tone::warning, true},
                                                        {Verdict::only_right, "only right", Tone::warning, true},
                                                        {Verdict::renamed, "renamed", Tone::accent, false},
                                                        {Verdict::unreadable, "unreadable", Tone::bad, false}}};

/// "left in rank 5 (__5_0.distcp) and 2 more shards", or nothing if no shard of that side differs.
QString shards_text(const Comparison& comparison, Side side) {
    const auto count = std::ranges::count(comparison.shards, side, &DifferingShard::side);
    if (count == 0) return {};
    const Shard& first = std::ranges::find(comparison.shards, side, &DifferingShard::side)->shard;
    const QString file = shown(first.file->name());
    const QString one = first.rank == unknown_rank ? file : DiffPanel::tr("rank %1 (%2)").arg(first.rank).arg(file);
    return DiffPanel::tr("%1 in %2").arg(shown(name_of(side)), count == 1 ? one : shown(counted(count, "shard")));
}

QString note_on(const DiffRow& row) {
    QStringList parts{views::why_text(row)};
    if (const Comparison* comparison = row.comparison; comparison != nullptr && comparison->first_index) {
        parts << DiffPanel::tr("%1 of %2 differ, the first at %3")
                     .arg(views::count_text(comparison->differing), views::count_text(comparison->compared),
                          views::index_text(*comparison->first_index))
              << shards_text(*comparison, Side::left) << shards_text(*comparison, Side::right);
    }
    parts.removeAll(QString());
    return parts.join(" · ");
}

MapTrio::Side side_of(const Checkpoint& checkpoint, const std::string& name, const Compared* compared) {
    if (name.empty()) return {std::nullopt, {}, DiffPanel::tr("Not on this side")};
    if (const Tensor* tensor = checkpoint.find_tensor(name)) return {*tensor, checkpoint.mesh};
    return {std::nullopt, {}, compared != nullptr ? shown(compared->text) : DiffPanel::tr("A value, not a tensor")};
}

}  // namespace

DiffPanel::DiffPanel(QWidget* status, QWidget* parent) : QWidget(parent) {
    table_->setRootIsDecorated(true);
    table_->setIndentation(14);
    table_->setItemDelegateForColumn(DiffModel::relative_column, new views::ShareBarDelegate(Tone::bad, this));
    for (const int column : {DiffModel::name_column, DiffModel::why_column}) {
        table_->header()->setSectionResizeMode(column, QHeaderView::Stretch);
    }
    for (const int column : {DiffModel::share_column, DiffModel::largest_column, DiffModel::relative_column}) {
        table_->setColumnWidth(
            column, fontMetrics().horizontalAdvance("0.000000") + (column == DiffModel::relative_column ? 50 : 24));
    }
    grid_->setObjectName("layer grid");
    arrangements_->addWidget(table_);
    auto* overview = static_cast<QScrollArea*>(scrolling(grid_));
    overview->setFocusPolicy(Qt::NoFocus);
    arrangements_->addWidget(overview);
    maps_->layout()->setContentsMargins(0, 6, 0, 0);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addLayout(makeToolbar(status));
    layout->addWidget(make_splitter(Qt::Vertical, {arrangements_, maps_}, {2250, 2750}), 1);

    connect(table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this, [this](const QModelIndex& index) {
        if (const DiffRow* row = model_->rowAt(index)) chosen_ = row->label;
        showCurrent();
    });
    connect(grid_, &views::LayerGrid::tensorChosen, this, [this, overview](const std::string& name) {
        select(name);
        const QPoint middle = grid_->rectOf(name).center().toPoint();
        overview->ensureVisible(middle.x(), middle.y(), 0, fontMetrics().height());
    });
    clear();
}

QLayout* DiffPanel::makeToolbar(QWidget* status) {
    auto* toolbar = new QHBoxLayout;
    for (std::size_t i = 0; i < chips.size(); ++i) {
        toolbar->addWidget(counts_[i] = make_toggle({}, "chip"));
        counts_[i]->setObjectName(chips[i].name);
        counts_[i]->setToolTip(tr("List only these"));
        connect(counts_[i], &QPushButton::clicked, this,
                [this, i](bool is_on) { filter(is_on ? std::optional(chips[i].verdict) : std::nullopt); });
    }
    toolbar->addSpacing(10);
    toolbar->addWidget(status, 100);
    toolbar->addStretch(1);
    auto* modes = new QButtonGroup(this);
    for (const QString& name : {tr("List"), tr("By layer")}) {
        QPushButton* button = make_toggle(name, "tab");
        button->setObjectName(name.toLower());
        button->setChecked(modes->buttons().isEmpty());
        modes->addButton(button, static_cast<int>(modes->buttons().size()));
        toolbar->addWidget(button);
    }
    connect(modes, &QButtonGroup::idClicked, arrangements_, &QStackedWidget::setCurrentIndex);
    return toolbar;
}

void DiffPanel::clear() {
    only_.reset();
    chosen_.clear();
    showResults({});
}

void DiffPanel::showResults(const Results& results) {
    sides_ = results.sides;
    rows_ = results.rows;
    for (std::size_t i = 0; i < chips.size(); ++i) {
        const std::size_t count = rows_->count(chips[i].verdict);
        counts_[i]->setText(views::count_text(static_cast<std::int64_t>(count)) + ' ' + chips[i].name);
        counts_[i]->setVisible(count > 0 || chips[i].is_shown_at_zero);
        set_tone(*counts_[i], count > 0 ? chips[i].tone : Tone::muted);
    }
    grid_->setArrangement(rows_->by_layer());
    const int scrolled = table_->verticalScrollBar()->value();
    list();
    table_->verticalScrollBar()->setValue(scrolled);
}

void DiffPanel::filter(std::optional<Verdict> only) {
    only_ = only;
    list();
}

void DiffPanel::list() {
    for (std::size_t i = 0; i < chips.size(); ++i) counts_[i]->setChecked(only_ == chips[i].verdict);
    model_->setRows(rows_, only_);
    const std::string chosen = chosen_;
    const QModelIndex found = model_->indexOf(chosen);
    table_->setCurrentIndex(found.isValid() ? found : model_->index(0, 0, {}));
    chosen_ = chosen;
    if (!table_->currentIndex().isValid()) showCurrent();
}

bool DiffPanel::select(const std::string& name) {
    chosen_ = name;
    for (const std::optional<Verdict> only : {only_, std::optional<Verdict>(), std::optional(Verdict::equal)}) {
        filter(only);
        if (model_->indexOf(name).isValid()) return true;
    }
    filter(std::nullopt);
    return false;
}

void DiffPanel::showCurrent() {
    const DiffRow* row = model_->rowAt(table_->currentIndex());
    const std::string name = row == nullptr ? "" : row->left.empty() ? row->right : row->left;
    grid_->setHighlighted(name);
    const bool is_new = std::exchange(pictured_, name) != name;
    if (row == nullptr || !sides_) return maps_->clear();
    const Comparison* comparison = row->comparison;
    if (is_new) {
        maps_->showSides(shown(name),
                         side_of(sides_->left, row->left, comparison != nullptr ? &comparison->left : nullptr),
                         side_of(sides_->right, row->right, comparison != nullptr ? &comparison->right : nullptr),
                         comparison != nullptr ? comparison->first_index.value_or(Dims()) : Dims());
    }
    maps_->setNote(note_on(*row));
}

}  // namespace shardwright::gui
