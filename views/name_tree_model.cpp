#include "views/name_tree_model.h"

#include <fmt/core.h>

#include <QGuiApplication>
#include <algorithm>

#include "core/base/units.h"
#include "views/colors.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

std::string cell_text(const NameNode& node, int column) {
    switch (column) {
        case NameTreeModel::name_column: return node.label.empty() ? "(unnamed)" : node.label;
        case NameTreeModel::shape_column:
            if (node.tensor != nullptr) return format_shape(node.tensor->shape);
            if (node.value != nullptr) return "= " + describe(node.value->value, 40);
            return node.tensor_count == 0 ? counted(node.value_count, "value") : "";
        case NameTreeModel::type_column:
            return node.tensor != nullptr ? std::string(short_name_of(node.tensor->dtype)) : "";
        default: return node.tensor_count > 0 ? format_bytes(node.bytes) : "";
    }
}

QString search_text(const NameNode& node) {
    if (node.value != nullptr) return shown(node.value->name);
    if (node.tensor == nullptr) return {};
    const Tensor& tensor = *node.tensor;
    const QString shape = shown(format_shape(tensor.shape));
    return shown(fmt::format("{} {} {} ", tensor.name, name_of(tensor.dtype), short_name_of(tensor.dtype))) + shape +
           ' ' + QString(shape).replace(u'×', u'x');
}

QVariant alignment_of(int column) {
    return {(column == NameTreeModel::size_column ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter};
}

}  // namespace

void NameTreeModel::setTree(std::shared_ptr<const NameNode> root) {
    beginResetModel();
    root_ = std::move(root);
    parents_.clear();
    if (root_) recordParents(*root_);
    endResetModel();
}

void NameTreeModel::recordParents(const NameNode& node) {
    for (const NameNode& child : node.children) {
        if (child.children.empty()) continue;
        parents_[&child] = &node;
        recordParents(child);
    }
}

// An index points to its parent's node.
const NameNode* NameTreeModel::nodeAt(const QModelIndex& index) const {
    if (!index.isValid()) return root_.get();
    return &static_cast<const NameNode*>(index.constInternalPointer())->children[index.row()];
}

std::string NameTreeModel::nameAt(const QModelIndex& index) const {
    if (!index.isValid()) return "";
    const std::string& label = nodeAt(index)->label;
    return index.parent().isValid() ? nameAt(index.parent()) + "." + label : label;
}

QModelIndex NameTreeModel::indexOf(std::string_view name) const {
    return indexBelow({}, name);
}

QModelIndex NameTreeModel::indexBelow(const QModelIndex& parent, std::string_view rest) const {
    for (int row = 0; row < rowCount(parent); ++row) {
        const QModelIndex child = index(row, name_column, parent);
        const std::string& label = nodeAt(child)->label;
        if (rest == label) return child;
        if (!rest.starts_with(label + ".")) continue;
        if (const QModelIndex found = indexBelow(child, rest.substr(label.size() + 1)); found.isValid()) return found;
    }
    return {};
}

QModelIndex NameTreeModel::index(int row, int column, const QModelIndex& parent) const {
    return hasIndex(row, column, parent) ? createIndex(row, column, nodeAt(parent)) : QModelIndex();
}

QModelIndex NameTreeModel::parent(const QModelIndex& child) const {
    const auto* node = static_cast<const NameNode*>(child.constInternalPointer());
    if (!child.isValid() || node == root_.get()) return {};
    const NameNode* above = parents_.at(node);
    return createIndex(static_cast<int>(node - above->children.data()), name_column, above);
}

int NameTreeModel::rowCount(const QModelIndex& parent) const {
    return root_ && parent.column() <= name_column ? static_cast<int>(nodeAt(parent)->children.size()) : 0;
}

int NameTreeModel::columnCount(const QModelIndex& /*parent*/) const {
    return column_count;
}

QVariant NameTreeModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    const NameNode& node = *nodeAt(index);
    const bool is_detail = index.column() == shape_column || index.column() == type_column;
    switch (role) {
        case Qt::DisplayRole: return shown(cell_text(node, index.column()));
        case Qt::ToolTipRole: return plain_tool_tip(shown(node.tensor != nullptr ? node.tensor->name : nameAt(index)));
        case Qt::TextAlignmentRole: return alignment_of(index.column());
        case Qt::ForegroundRole: return is_detail ? color_of(Tone::muted, QGuiApplication::palette()) : QVariant();
        case share_role:
            return static_cast<double>(node.bytes) / static_cast<double>(std::max<std::int64_t>(root_->bytes, 1));
        case search_role: return search_text(node);
        default: return {};
    }
}

QVariant NameTreeModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal) return {};
    if (role == Qt::TextAlignmentRole) return alignment_of(section);
    if (role != Qt::DisplayRole) return {};
    return QStringList{tr("Name"), tr("Shape"), tr("Type"), tr("Size")}.value(section);
}

NameFilterProxy::NameFilterProxy(QObject* parent) : QSortFilterProxyModel(parent) {
    setRecursiveFilteringEnabled(true);
}

void NameFilterProxy::setWords(const QString& text) {
    words_ = text.split(' ', Qt::SkipEmptyParts);
    invalidateFilter();
}

bool NameFilterProxy::filterAcceptsRow(int row, const QModelIndex& parent) const {
    if (words_.isEmpty()) return true;
    const QString text = sourceModel()->index(row, 0, parent).data(NameTreeModel::search_role).toString();
    return std::ranges::all_of(words_, [&](const QString& word) { return text.contains(word, Qt::CaseInsensitive); });
}

}  // namespace shardwright::views
