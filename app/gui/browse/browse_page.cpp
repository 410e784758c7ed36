#include "app/gui/browse/browse_page.h"

#include <QKeyEvent>
#include <algorithm>

#include "app/gui/browse/commands.h"
#include "app/gui/browse/detail_panel.h"
#include "app/gui/common/banner.h"
#include "app/gui/common/command_bar.h"
#include "app/gui/common/disposal.h"
#include "app/gui/common/report_lines.h"
#include "core/analysis/check.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::OutlineRow;
using views::shown;

constexpr std::size_t most_banner_lines = 3;

Lines banner_for(const Checkpoint& checkpoint) {
    Lines lines;
    const std::size_t named = std::min(checkpoint.damage.size(), most_banner_lines);
    for (const Damage& damage : std::span(checkpoint.damage).first(named)) {
        lines.push_back({BrowsePage::tr("Damaged: %1").arg(shown(damage.message)), Tone::bad});
    }
    if (named < checkpoint.damage.size()) {
        lines.push_back({BrowsePage::tr("And %1 more. “shardwright ls --all” names every one.")
                             .arg(checkpoint.damage.size() - named),
                         Tone::bad});
    }
    Lines notices;
    add_notices(notices, checkpoint.notices);
    std::ranges::copy(abridged(std::move(notices), most_banner_lines), std::back_inserter(lines));
    return lines;
}

const Shard* shard_of(const Finding& finding, const Tensor& tensor) {
    if (finding.rank == unknown_rank && finding.file.empty()) return nullptr;
    const std::span<const Shard> shards = tensor.source->shards();
    const auto found = std::ranges::find_if(shards, [&](const Shard& shard) {
        return (finding.rank == unknown_rank || finding.rank == shard.rank) &&
               (finding.file.empty() || finding.file == shard.file->name());
    });
    return found == shards.end() ? nullptr : &*found;
}

}  // namespace

BrowsePage::BrowsePage(QWidget* parent)
    : QWidget(parent),
      banner_(new Banner("damage banner")),
      names_(new NameTreeView(tr("Name tree"))),
      files_(new NameTreeView(tr("File tree"))),
      details_(new DetailPanel),
      command_(new CommandBar) {
    set_background(*this, "page");
    filter_->setObjectName("filter");
    filter_->setPlaceholderText(tr("Filter by name, dtype or shape"));
    filter_->setClearButtonEnabled(true);
    filter_->setAccessibleName(tr("Filter"));
    filter_->installEventFilter(this);
    by_file_->setObjectName("by file");
    by_file_->setToolTip(tr("Arrange the shards by rank and file"));
    files_->hideColumn(views::NameTreeModel::type_column);
    files_->setColumnWidth(views::NameTreeModel::shape_column,
                           fontMetrics().horizontalAdvance("[0000:0000, 0:0000]") + 12);
    files_->setTextElideMode(Qt::ElideLeft);
    files_->hide();

    auto* trees = new QWidget;
    auto* grid = new QGridLayout(trees);
    grid->setContentsMargins(10, 10, 10, 0);
    grid->addWidget(filter_, 0, 0);
    grid->addWidget(by_file_, 0, 1);
    for (NameTreeView* view : {names_, files_}) {
        grid->addWidget(view, 1, 0, 1, 2);
        connect(view, &NameTreeView::chosenChanged, this, &BrowsePage::showChosen);
    }
    grid->setRowStretch(1, 1);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(banner_);
    layout->addWidget(make_splitter(Qt::Horizontal, {trees, details_}, {900, 1100}), 1);
    layout->addWidget(command_);

    connect(details_, &DetailPanel::commandChanged, command_, &CommandBar::setCommand);
    connect(details_, &DetailPanel::rowClicked, this, &BrowsePage::choose);
    connect(filter_, &QLineEdit::textChanged, this, [this](const QString& words) { tree().setWords(words); });
    connect(by_file_, &QPushButton::toggled, this, [this](bool is_by_file) {
        // A tensor that was found through its file stays on show.
        const OutlineRow* shard = is_by_file ? nullptr : files_->chosen();
        if (shard != nullptr && shard->tensor != nullptr) names_->choose(*rowNamed(shard->tensor->name));
        arrange();
    });
}

NameTreeView& BrowsePage::tree() const {
    return *(by_file_->isChecked() ? files_ : names_);
}

const OutlineRow* BrowsePage::rowNamed(std::string_view name) const {
    // A tensor comes before a group of the same name. The group of side files has none.
    return names_->find(
        [&](const OutlineRow& row) { return row.name() == name && (row.children.empty() || !name.empty()); });
}

void BrowsePage::setDocument(const SharedDocument& document) {
    const std::string selected(names_->chosen() != nullptr ? names_->chosen()->name() : "");
    document_ = document;
    wanted_file_.clear();
    arranger_.abandon();
    files_->setOutline(nullptr);
    names_->setOutline(document ? SharedOutline(document, &document->names) : nullptr);
    banner_->setLines(document ? banner_for(document->checkpoint()) : Lines());
    const OutlineRow* row = selected.empty() ? nullptr : rowNamed(selected);
    if (row == nullptr && document) row = rowNamed(document->most_cut_tensor);
    if (row != nullptr) {
        const QSignalBlocker quiet(names_);
        names_->choose(*row);
    }
    arrange();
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

bool BrowsePage::reveal(const Finding& finding) {
    if (!finding.tensor.empty() && select(finding.tensor)) {
        const Tensor* tensor = names_->chosen()->tensor;
        if (tensor == nullptr) return true;
        if (finding.index) {
            details_->tensorPanel().showElement(*finding.index);
        } else if (const Shard* shard = shard_of(finding, *tensor)) {
            details_->tensorPanel().showShard(*shard);
        }
        return true;
    }
    if (finding.file.empty() || !document_) return false;
    if (select(finding.file)) return true;
    wanted_file_ = finding.file;
    by_file_->isChecked() ? arrange() : by_file_->setChecked(true);
    return true;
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
    if (!document_ || !by_file_->isChecked()) return;
    if (files_->outline()) return chooseFile();
    arranger_.start(
        [document = document_](Progress&) {
            const auto both = share_off_thread(std::pair(document, views::outline_by_file(document->checkpoint())));
            return SharedOutline(both, &both->second);
        },
        [this](const SharedOutline& outline) {
            files_->setOutline(outline);
            if (by_file_->isChecked()) chooseFile();
        },
        [this](const Error& error) { banner_->setLines({{shown(error.what()), Tone::bad}}); });
}

void BrowsePage::chooseFile() {
    const std::string wanted = std::exchange(wanted_file_, {});
    const auto is_wanted = [&](const OutlineRow& row) { return row.file && row.file->name() == wanted; };
    if (const OutlineRow* file = wanted.empty() ? nullptr : files_->find(is_wanted)) return choose(*file);
    const OutlineRow* first = files_->find([](const OutlineRow& row) { return row.kind != OutlineRow::Kind::range; });
    if (files_->chosen() == nullptr && first != nullptr) files_->choose(*first);
}

void BrowsePage::showChosen() {
    if (const OutlineRow* row = tree().chosen()) return details_->showRow(document_, tree().outline(), *row);
    details_->clear();
    command_->setCommand(document_ ? ls_command(document_->place, "") : "");
}

}  // namespace shardwright::gui
