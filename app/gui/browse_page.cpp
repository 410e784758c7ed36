#include "app/gui/browse_page.h"

#include <algorithm>

#include "app/gui/commands.h"
#include "app/gui/report_lines.h"
#include "views/file_tree.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

constexpr std::size_t max_banner_faults = 3;

std::vector<MessageCard::Line> banner_for(const Checkpoint& checkpoint) {
    std::vector<MessageCard::Line> lines;
    const std::size_t named = std::min(checkpoint.damage.size(), max_banner_faults);
    lines.reserve(named + 1 + checkpoint.notices.size());
    for (std::size_t i = 0; i < named; ++i) {
        lines.push_back({BrowsePage::tr("Damaged: %1").arg(shown(checkpoint.damage[i].message)), Tone::bad});
    }
    if (named < checkpoint.damage.size()) {
        lines.push_back({BrowsePage::tr("And %1 more. “shardwright ls --all” names every one.")
                             .arg(checkpoint.damage.size() - named),
                         Tone::bad});
    }
    add_notices(lines, checkpoint.notices, Tone::warning);
    return lines;
}

/// A tensor whose shard map shows how the checkpoint is cut: the first of those with the most shards.
std::string most_cut_tensor(const Checkpoint& checkpoint) {
    const auto most = std::ranges::max_element(checkpoint.tensors, {},
                                               [](const Tensor& tensor) { return tensor.source->shards().size(); });
    return most == checkpoint.tensors.end() ? "" : most->name;
}

}  // namespace

BrowsePage::BrowsePage(QWidget* parent) : QWidget(parent) {
    set_background(*this, "page");
    banner_->setObjectName("damage banner");
    filter_->setObjectName("filter");
    filter_->setPlaceholderText(tr("Filter by name, dtype or shape"));
    filter_->setClearButtonEnabled(true);
    filter_->setAccessibleName(tr("Filter"));
    by_file_->setObjectName("by file");
    by_file_->setToolTip(tr("Arrange the shards by rank and file"));
    files_->setTextElideMode(Qt::ElideMiddle);
    for (const int column : {views::NameTreeModel::shape_column, views::NameTreeModel::type_column}) {
        files_->hideColumn(column);
    }
    files_->setColumnWidth(views::NameTreeModel::size_column, 120);
    files_->hide();

    auto* trees = new QWidget;
    auto* grid = new QGridLayout(trees);
    grid->setContentsMargins(10, 10, 10, 0);
    grid->addWidget(filter_, 0, 0);
    grid->addWidget(by_file_, 0, 1);
    grid->addWidget(banner_, 1, 0, 1, 2);
    for (NameTreeView* tree : {names_, files_}) grid->addWidget(tree, 2, 0, 1, 2);
    grid->setRowStretch(2, 1);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(make_splitter(Qt::Horizontal, {trees, details_}, {900, 1100}), 1);
    layout->addWidget(command_);

    connect(details_, &DetailPanel::commandChanged, command_, &CommandBar::setCommand);
    for (NameTreeView* tree : {names_, files_}) {
        connect(filter_, &QLineEdit::textChanged, tree, &NameTreeView::setWords);
    }
    connect(by_file_, &QPushButton::toggled, this, &BrowsePage::arrange);
    connect(names_, &NameTreeView::currentNodeChanged, this, &BrowsePage::showCurrent);
    connect(files_, &NameTreeView::currentNodeChanged, this, [this] {
        const NameNode* node = files_->currentNode();
        if (node != nullptr && node->tensor != nullptr) names_->select(node->tensor->name);
    });
}

void BrowsePage::setDocument(const SharedDocument& document) {
    const std::string selected = names_->currentName();
    document_ = document;
    names_->setTree(document ? std::shared_ptr<const NameNode>(document, &document->tree) : nullptr);
    banner_->setLines(document ? banner_for(document->checkpoint()) : std::vector<MessageCard::Line>());
    showCurrent();
    arrange();
    if (document && !select(selected)) select(most_cut_tensor(document->checkpoint()));
}

bool BrowsePage::select(std::string_view name) {
    if (!names_->has(name)) return false;
    if (names_->select(name)) return true;
    filter_->clear();
    return names_->select(name);
}

void BrowsePage::focusFilter() {
    filter_->setFocus();
    filter_->selectAll();
}

void BrowsePage::arrange() {
    arranger_.abandon();
    files_->setTree(nullptr);
    files_->setVisible(by_file_->isChecked());
    names_->setVisible(!by_file_->isChecked());
    if (!document_ || !by_file_->isChecked()) return;
    arranger_.start(
        [document = document_](Progress&) {
            const auto both = std::make_shared<std::pair<SharedDocument, NameNode>>(
                document, views::make_file_tree(document->checkpoint()));
            return std::shared_ptr<const NameNode>(both, &both->second);
        },
        [this](const std::shared_ptr<const NameNode>& tree) { files_->setTree(tree); },
        [this](const Error& error) { banner_->setLines({{shown(error.what()), Tone::bad}}); });
}

void BrowsePage::showCurrent() {
    if (const NameNode* node = names_->currentNode()) {
        return details_->showNode(document_, names_->currentName(), *node);
    }
    details_->clear();
    command_->setCommand(document_ ? ls_command(document_->place, "") : "");
}

}  // namespace shardwright::gui
