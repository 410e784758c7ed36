#include "app/gui/browse/browse_page.h"

#include <QClipboard>
#include <QFileDialog>
#include <QGuiApplication>
#include <QKeyEvent>
#include <QMenu>
#include <algorithm>
#include <unordered_set>

#include "app/gui/browse/commands.h"
#include "app/gui/browse/detail_panel.h"
#include "app/gui/common/banner.h"
#include "app/gui/common/command_bar.h"
#include "app/gui/common/disposal.h"
#include "app/gui/common/fields.h"
#include "app/gui/common/path_text.h"
#include "app/gui/common/report_lines.h"
#include "converters/api/scan.h"
#include "core/base/units.h"
#include "views/text.h"
#include "views/toned_delegate.h"

namespace shardwright::gui {
namespace {

using views::OutlineRow;
using views::shown;

constexpr std::size_t most_banner_lines = 3;

constexpr qsizetype most_damage_lines = 1000;

/// The box that is longest as text, near enough.
QString widest_box_in(const OutlineRow& outline) {
    std::string widest = "0000 shards";
    std::unordered_set<const Tensor*> seen;
    std::ignore = views::find_row(outline, [&](const OutlineRow& row) {
        if (row.shard == nullptr || !seen.insert(row.tensor).second) return false;
        const Box& last =
            row.tensor->source->shards().empty() ? row.shard->box : row.tensor->source->shards().back().box;
        if (!lies_inside(last, row.tensor->shape)) return false;
        if (std::string text = format_box(last); text.size() > widest.size()) widest = std::move(text);
        return false;
    });
    return shown(widest);
}

Lines banner_for(const BrowseView& view) {
    const Checkpoint& checkpoint = view.checkpoint();
    Lines lines;
    const std::size_t named = std::min(checkpoint.damage.size(), most_banner_lines);
    for (const Damage& damage : std::span(checkpoint.damage).first(named)) {
        lines.push_back({BrowsePage::tr("Damaged: %1").arg(shown(damage.message)), Tone::bad});
    }
    // That the names are translated is plain to see.
    Diagnostics news = checkpoint.notices;
    std::erase_if(news,
                  [&](const Diagnostic& notice) { return notice.severity == Severity::note && !view.names.empty(); });
    Lines notices;
    add_notices(notices, news);
    std::ranges::copy(abridged(std::move(notices), most_banner_lines), std::back_inserter(lines));
    return lines;
}

QString all_damage_of(const Checkpoint& checkpoint) {
    QStringList lines;
    for (const Damage& damage : checkpoint.damage) {
        if (lines.size() < most_damage_lines) lines << shown(damage.message);
    }
    return lines.join('\n') + (std::ssize(checkpoint.damage) > lines.size() ? "\n…" : "");
}

/// Of the row itself, and the layers and experts below it: the last that has just those of `spot`.
const OutlineRow& narrowed(const OutlineRow* row, const Spot& spot, const ModelMap& map) {
    for (const OutlineRow* member : views::members_of(*row)) {
        const Cell& first = map.cells[member->cell];
        const bool is_of_layers = row->kind == OutlineRow::Kind::tensor && map.tensor_of(row->cell).layers.axis;
        if (is_of_layers ? spot.layer == first.layer : spot.expert == first.expert) return narrowed(member, spot, map);
    }
    return *row;
}

}  // namespace

BrowsePage::BrowsePage(Workspace& workspace, QWidget* parent)
    : QWidget(parent),
      workspace_(workspace),
      banner_(new Banner("damage banner")),
      names_(new NameTreeView(tr("Name tree"))),
      files_(new NameTreeView(tr("File tree"))),
      details_(new DetailPanel),
      command_(new CommandBar) {
    set_background(*this, "page");
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(banner_);
    layout->addWidget(make_splitter(Qt::Horizontal, {makeTrees(), details_}, {900, 1100}), 1);
    layout->addWidget(command_);

    connect(&workspace, &Workspace::currentChanged, this, &BrowsePage::showDocument);
    connect(&workspace, &Workspace::browseWanted, this, [this](const Spot& spot) { goTo(spot, {"", "hf"}); });
    const auto mark_again = [this](const Place& place) {
        lacks_marks_ = lacks_marks_ || (view_ && view_->document->place == place);
        annotate();
    };
    connect(&workspace, &Workspace::verdictChanged, this, mark_again);
    connect(&workspace, &Workspace::filesChanged, this, mark_again);
    connect(details_, &DetailPanel::commandChanged, command_, &CommandBar::setCommand);
    connect(details_, &DetailPanel::rowClicked, this, &BrowsePage::choose);
    connect(&details_->tensorPanel(), &TensorPanel::stepClicked, this, &BrowsePage::openStep);
    connect(&details_->tensorPanel(), &TensorPanel::cellChosen, this, [this](std::size_t cell) {
        const OutlineRow* row = by_file_->isChecked() ? nullptr : rowAt(view_->spot_of(cell));
        if (row != nullptr) names_->choose(*row);
    });
    banner_->findChild<MessageCard*>()->setRemedyActions([this](const Remedy& remedy) {
        return remedy.option == "hf-assets" ? [this] { askForAssets(); } : std::function<void()>();
    });
    connect(banner_, &Banner::actionChosen, this, [this] {
        details_->showLines(tr("Damage"), [view = view_] { return all_damage_of(view->checkpoint()); });
    });
}

QWidget* BrowsePage::makeTrees() {
    filter_->setObjectName("filter");
    filter_->setPlaceholderText(tr("Filter by name, dtype or shape"));
    filter_->setToolTip(tr("Words, or a glob such as *.experts.17.*"));
    filter_->setClearButtonEnabled(true);
    filter_->setAccessibleName(tr("Filter"));
    filter_->installEventFilter(this);
    add_naming_choices(*naming_, tr("As stored"));
    naming_->setObjectName("browse names");
    by_file_->setObjectName("by file");
    by_file_->setToolTip(tr("Arrange the shards by rank and file"));
    files_->hideColumn(views::NameTreeModel::type_column);
    names_->setSpareColumns({views::NameTreeModel::type_column, views::NameTreeModel::shape_column});
    files_->setSpareColumns({views::NameTreeModel::size_column});
    // The start of a box holds its layer and its expert.
    files_->setItemDelegateForColumn(views::NameTreeModel::shape_column, new views::TailElidingDelegate(this));
    files_->setTextElideMode(Qt::ElideLeft);
    files_->hide();

    auto* trees = new QWidget;
    auto* choices = new QHBoxLayout;
    add_field(*choices, tr("Names"), naming_);
    choices->addStretch();
    choices->addWidget(by_file_);
    auto* column = new QVBoxLayout(trees);
    column->setContentsMargins(10, 10, 10, 0);
    column->addLayout(choices);
    column->addWidget(filter_);
    for (NameTreeView* view : {names_, files_}) {
        column->addWidget(view, 1);
        connect(view, &NameTreeView::chosenChanged, this, &BrowsePage::showChosen);
        connect(view, &QWidget::customContextMenuRequested, this,
                [this, view](const QPoint& at) { offerActions(view->viewport()->mapToGlobal(at)); });
    }
    connect(filter_, &QLineEdit::textChanged, this, [this](const QString& words) { tree().setWords(words); });
    connect(naming_, &QComboBox::currentIndexChanged, this, [this] { rename(choice_of(naming_)); });
    connect(by_file_, &QPushButton::toggled, this, [this](bool is_by_file) {
        // A tensor that was found through its file stays on show.
        const OutlineRow* shard = is_by_file ? nullptr : files_->chosen();
        if (shard != nullptr && shard->tensor != nullptr) names_->choose(*rowNamed(shard->tensor->name));
        arrange();
    });
    return trees;
}

NameTreeView& BrowsePage::tree() const {
    return *(by_file_->isChecked() ? files_ : names_);
}

const OutlineRow* BrowsePage::rowNamed(std::string_view name) const {
    // A tensor comes before a group of the same name. The group of side files has none.
    return names_->find(
        [&](const OutlineRow& row) { return row.name() == name && (row.children.empty() || !name.empty()); });
}

const OutlineRow* BrowsePage::rowAt(const Spot& spot) const {
    const OutlineRow* row = spot.tensor.empty() ? nullptr : rowNamed(spot.tensor);
    if (row == nullptr || row->tensor == nullptr) return row;
    const MappedTensor& mapped = view_->place_of(*row->tensor);
    const bool has_element = spot.index && lies_inside({*spot.index, Dims(spot.index->size(), 1)}, mapped.shape);
    return &narrowed(row, has_element ? view_->spot_of(mapped.cell_at(*spot.index)) : spot, view_->map());
}

std::optional<Spot> BrowsePage::chosenSpot() const {
    const OutlineRow* row = tree().chosen();
    if (row == nullptr) return std::nullopt;
    if (row->kind != OutlineRow::Kind::cells) return Spot{std::string(row->name())};
    Spot spot = view_->spot_of(row->cell);
    if (!row->children.empty()) spot.expert.reset();
    return spot;
}

void BrowsePage::showDocument() {
    const SharedDocument& document = workspace_.current();
    if (view_ && view_->document == document) return;
    const bool is_same_run = view_ && document && view_->document->place.opened() == document->place.opened();
    const std::string names = is_same_run ? choice_of(naming_) : "";
    if (!is_same_run) hf_assets_.clear();
    const std::optional<Spot> selected = chosenSpot();
    translator_.abandon();
    setView(document ? stored_view(document) : nullptr, selected);
    if (names.empty()) return;
    rename(names, [this, selected] {
        if (selected) reveal(*selected);
    });
}

void BrowsePage::rename(const std::string& names, const std::function<void()>& arrive) {
    if (!view_) return;
    const OutlineRow* row = names_->chosen();
    const auto cells = row != nullptr && row->tensor != nullptr ? std::vector{row->cell} : std::vector<std::size_t>();
    translator_.start(
        [from = view_, names, cells, assets = hf_assets_](Progress&) {
            const SharedView to =
                names.empty() ? stored_view(from->document) : translated_view(from->document, names, assets);
            const auto same = counterparts_of(cells, *from, *to);
            return std::pair(to,
                             same.empty() || same[0].empty() ? std::nullopt : std::optional(to->spot_of(same[0][0])));
        },
        [this, arrive](const std::pair<SharedView, std::optional<Spot>>& made) {
            setView(made.first, made.second ? made.second : chosenSpot());
            if (arrive) arrive();
        },
        [this, arrive, names](const Error& error) {
            refused_names_ = names;
            const QSignalBlocker quiet(naming_);
            set_value(*naming_, shown(view_->names));
            banner_->setLines(abridged(refusal_lines(error), most_banner_lines));
            if (arrive) arrive();
        });
}

void BrowsePage::askForAssets() {
    const QString folder = QFileDialog::getExistingDirectory(this, tr("The model's folder, with its config.json"));
    if (folder.isEmpty()) return;
    hf_assets_ = to_path(folder);
    rename(refused_names_);
}

void BrowsePage::setView(const SharedView& view, const std::optional<Spot>& selected) {
    view_ = view;
    wanted_file_.clear();
    for (JobRunner* runner : {&arranger_, &marker_, &scaler_}) runner->abandon();
    details_->clear();
    details_->tensorPanel().setMarks(nullptr);
    details_->tensorPanel().setRealWeights(nullptr);
    files_->setOutline(nullptr);
    names_->setOutline(view ? view->outline : nullptr);
    const QSignalBlocker quiet(naming_);
    set_value(*naming_, view ? shown(view->names) : QString());
    const std::size_t damages = view ? view->checkpoint().damage.size() : 0;
    banner_->setLines(view ? banner_for(*view) : Lines(),
                      damages > most_banner_lines ? tr("List All %1").arg(damages) : QString());
    const OutlineRow* row = selected ? rowAt(*selected) : nullptr;
    if (row == nullptr && view) row = rowNamed(view->document->most_cut_tensor);
    if (row == nullptr) row = names_->find([](const OutlineRow& any) { return any.tensor != nullptr; });
    // Nobody has asked for the figures of all of a large stack.
    while (row != nullptr && row->tensor != nullptr && !row->children.empty() && row->bytes > gibibyte) {
        row = views::members_of(*row).front();
    }
    if (row != nullptr) {
        const QSignalBlocker unheard(names_);
        names_->choose(*row);
    }
    arrange();
    lacks_marks_ = lacks_real_weights_ = true;
    annotate();
}

void BrowsePage::showEvent(QShowEvent* /*event*/) {
    lacks_marks_ = true;  // Another page may have scanned it meanwhile.
    annotate();
}

void BrowsePage::annotate() {
    if (!view_ || !isVisible()) return;
    const auto failed = [this](const Error& error) { banner_->setLines({{shown(error.what()), Tone::bad}}); };
    if (std::exchange(lacks_marks_, false)) {
        const Workspace::Row* listed = workspace_.rowOf(view_->document->place);
        marker_.start(
            [view = view_, faults = workspace_.faultsOf(view_->document->place),
             is_outdated = listed != nullptr && listed->is_outdated](Progress&) {
                const SharedFigures figures = is_outdated ? std::make_shared<CheckpointFigures>()
                                                          : api::known_figures(view->document->checkpoint());
                return share_off_thread(marks_in(*view, *figures, faults));
            },
            [this](const std::shared_ptr<const Marks>& marks) {
                names_->setMarks({marks, &marks->rows});
                details_->tensorPanel().setMarks(marks);
            },
            failed);
    }
    if (std::exchange(lacks_real_weights_, false)) {
        scaler_.start(
            [view = view_](Progress& progress) {
                return share_off_thread(api::real_weights_of(view->model(), progress));
            },
            [this](const std::shared_ptr<const api::RealWeights>& weights) {
                details_->tensorPanel().setRealWeights(weights);
            },
            failed);
    }
}

void BrowsePage::choose(const OutlineRow& row) {
    if (!tree().choose(row)) filter_->clear();
}

bool BrowsePage::select(std::string_view name) {
    const OutlineRow* row = rowNamed(name);
    if (row == nullptr) return false;
    by_file_->setChecked(false);
    choose(*row);
    return true;
}

void BrowsePage::goTo(const Spot& spot, std::vector<std::string> namings) {
    if (!view_ || (spot.tensor.empty() && spot.file.empty() && spot.rank == unknown_rank)) return;
    translator_.abandon();
    std::erase(namings, view_->names);
    const bool is_here = spot.tensor.empty() || rowAt(spot) != nullptr || (view_->names.empty() && !spot.file.empty());
    if (!is_here && !namings.empty()) {
        const std::string next = namings.front();
        namings.erase(namings.begin());
        return rename(next, [this, spot, namings] { goTo(spot, namings); });
    }
    if (reveal(spot)) return;
    // Compare takes a wrapper's prefix off the names.
    const std::string end = '.' + spot.tensor;
    if (const OutlineRow* row = names_->find([&](const OutlineRow& any) { return any.name().ends_with(end); })) {
        Spot found = spot;
        found.tensor = row->name();
        if (reveal(found)) return;
    }
    banner_->setLines({{tr("It has nothing under the name %1.").arg(shown(spot.tensor)), Tone::warning}});
}

bool BrowsePage::reveal(const Spot& spot) {
    if (const OutlineRow* row = rowAt(spot)) {
        by_file_->setChecked(false);
        choose(*row);
        TensorPanel& panel = details_->tensorPanel();
        if (row->tensor == nullptr) return true;
        const bool has_shard =
            (spot.rank != unknown_rank || !spot.file.empty()) && panel.markShardOf(spot.rank, spot.file);
        if (spot.index) {
            panel.showElement(*spot.index);
        } else if (has_shard && !spot.layer && !spot.expert) {
            panel.showShards();
        }
        return true;
    }
    if (spot.file.empty() && (spot.rank == unknown_rank || !spot.tensor.empty())) return false;
    if (!spot.file.empty() && select(spot.file)) return true;
    wanted_file_ = spot.file.empty() ? fmt::format("rank {}", spot.rank) : spot.file;
    by_file_->isChecked() ? arrange() : by_file_->setChecked(true);
    return true;
}

void BrowsePage::openStep(const std::filesystem::path& step) {
    for (const NotedPlace& listed : workspace_.stepsOf(view_->document->place.run)) {
        if (listed.path == step) workspace_.choose(listed.place);
    }
}

void BrowsePage::offerActions(const QPoint& where) {
    const OutlineRow* row = tree().chosen();
    const std::optional<Spot> spot = chosenSpot();
    if (row == nullptr || !spot || spot->tensor.empty()) return;
    auto* menu = new QMenu(this);
    menu->setObjectName("name menu");
    menu->setAttribute(Qt::WA_DeleteOnClose);
    menu->addAction(tr("&Copy the Name"), this, [name = QString::fromStdString(std::string(row->name()))] {
        QGuiApplication::clipboard()->setText(name);
    });
    if (row->tensor != nullptr) {
        const Module& module = view_->map().modules[view_->place_of(*row->tensor).module];
        if (module.has_layers) {
            menu->addAction(tr("List It in &Every Layer"), this,
                            [this, name = shown(module.name)] { filter_->setText(name); });
        }
        if (const Place& place = view_->document->place; !place.run.empty() && view_->names.empty()) {
            menu->addAction(tr("Show It over the &Steps"), this,
                            [this, place, at = *spot] { workspace_.showOverSteps(place, at); });
        }
    }
    menu->popup(where);
}

void BrowsePage::focusFilter() {
    filter_->setFocus(Qt::ShortcutFocusReason);
    filter_->selectAll();
}

QList<QAction*> BrowsePage::savingActions() const {
    return details_->tensorPanel().actions();
}

JobRunner& BrowsePage::saver() const {
    return details_->tensorPanel().saver();
}

bool BrowsePage::eventFilter(QObject* /*watched*/, QEvent* event) {
    if (event->type() != QEvent::KeyPress) return false;
    switch (static_cast<QKeyEvent*>(event)->key()) {
        case Qt::Key_Down:
        case Qt::Key_Return:
        case Qt::Key_Enter: tree().enter(); return true;
        case Qt::Key_Escape: filter_->clear(); return true;
        default: return false;
    }
}

void BrowsePage::arrange() {
    files_->setVisible(by_file_->isChecked());
    names_->setVisible(!by_file_->isChecked());
    tree().setWords(filter_->text());
    showChosen();
    if (!view_ || !by_file_->isChecked()) return;
    if (files_->outline()) return chooseFile();
    arranger_.start(
        [view = view_](Progress&) {
            const auto both = share_off_thread(std::pair(view, views::outline_by_file(view->checkpoint())));
            return std::pair(SharedOutline(both, &both->second), widest_box_in(both->second));
        },
        [this](const std::pair<SharedOutline, QString>& made) {
            files_->setOutline(made.first);
            files_->setColumnWidth(views::NameTreeModel::shape_column,
                                   std::min(fontMetrics().horizontalAdvance(made.second) + 16, files_->width() / 2));
            files_->fitColumns();
            if (by_file_->isChecked()) chooseFile();
        },
        [this](const Error& error) { banner_->setLines({{shown(error.what()), Tone::bad}}); });
}

void BrowsePage::chooseFile() {
    const std::string wanted = std::exchange(wanted_file_, {});
    const auto is_wanted = [&](const OutlineRow& row) {
        const bool is_that_rank = row.kind == OutlineRow::Kind::rank && (row.label + ' ').starts_with(wanted + ' ');
        return is_that_rank || (row.file && row.file->name() == wanted);
    };
    if (const OutlineRow* file = wanted.empty() ? nullptr : files_->find(is_wanted)) return choose(*file);
    const OutlineRow* first = files_->find([](const OutlineRow& row) { return row.kind != OutlineRow::Kind::range; });
    if (files_->chosen() == nullptr && first != nullptr) files_->choose(*first);
}

void BrowsePage::showChosen() {
    if (const OutlineRow* row = tree().chosen()) return details_->showRow(view_, tree().outline(), *row);
    details_->clear();
    command_->setCommand(view_ ? ls_command(view_->input(), "") : "");
}

}  // namespace shardwright::gui
