#include "app/gui/browse_page.h"

#include <QHeaderView>
#include <algorithm>

#include "views/size_bar_delegate.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::NameTreeModel;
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
    for (const std::string& notice : checkpoint.notices) lines.push_back({shown(notice), Tone::warning});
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
    proxy_->setSourceModel(model_);
    tree_->setObjectName("name tree");
    tree_->setModel(proxy_);
    tree_->setUniformRowHeights(true);
    tree_->setIndentation(14);
    tree_->setItemDelegateForColumn(NameTreeModel::size_column, new views::SizeBarDelegate(tree_));
    tree_->header()->setStretchLastSection(false);
    tree_->header()->setSectionResizeMode(NameTreeModel::name_column, QHeaderView::Stretch);
    tree_->setColumnWidth(NameTreeModel::shape_column, fontMetrics().horizontalAdvance("32×28672×14336") + 12);
    tree_->setColumnWidth(NameTreeModel::type_column, fontMetrics().horizontalAdvance("f8e4m3") + 12);
    tree_->setColumnWidth(NameTreeModel::size_column, fontMetrics().horizontalAdvance("00.0 MB") + 24);

    auto* names = new QWidget;
    auto* names_layout = new QVBoxLayout(names);
    names_layout->setContentsMargins(10, 10, 10, 0);
    names_layout->addWidget(banner_);
    names_layout->addWidget(filter_);
    names_layout->addWidget(tree_, 1);
    auto* splitter = new QSplitter;
    splitter->setHandleWidth(1);
    splitter->setChildrenCollapsible(false);
    splitter->addWidget(names);
    splitter->addWidget(details_);
    splitter->setSizes({1000, 1050});
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(splitter);

    connect(filter_, &QLineEdit::textChanged, this, &BrowsePage::applyFilter);
    connect(tree_->selectionModel(), &QItemSelectionModel::currentRowChanged, this, &BrowsePage::showCurrent);
}

void BrowsePage::setDocument(const SharedDocument& document) {
    const std::string selected = model_->nameAt(proxy_->mapToSource(tree_->currentIndex()));
    model_->setTree(document ? std::shared_ptr<const NameNode>(document, &document->tree) : nullptr);
    banner_->setLines(document ? banner_for(document->checkpoint()) : std::vector<MessageCard::Line>());
    details_->clear();
    applyFilter();
    if (document && !select(selected)) select(most_cut_tensor(document->checkpoint()));
}

bool BrowsePage::select(std::string_view name) {
    const QModelIndex found = model_->indexOf(name);
    if (!found.isValid()) return false;
    if (!proxy_->mapFromSource(found).isValid()) filter_->clear();
    tree_->setCurrentIndex(proxy_->mapFromSource(found));
    tree_->scrollTo(tree_->currentIndex());
    return true;
}

void BrowsePage::focusFilter() {
    filter_->setFocus();
    filter_->selectAll();
}

void BrowsePage::applyFilter() {
    proxy_->setWords(filter_->text());
    if (filter_->text().trimmed().isEmpty()) {
        tree_->collapseAll();
        tree_->scrollTo(tree_->currentIndex());
    } else {
        tree_->expandAll();
    }
}

void BrowsePage::showCurrent() {
    const QModelIndex current = proxy_->mapToSource(tree_->currentIndex());
    current.isValid() ? details_->showNode(shown(model_->nameAt(current)), *model_->nodeAt(current))
                      : details_->clear();
}

}  // namespace shardwright::gui
