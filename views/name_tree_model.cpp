#include "views/name_tree_model.h"

#include <QGuiApplication>
#include <algorithm>

#include "core/base/units.h"
#include "views/share_bar_delegate.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

using Kind = OutlineRow::Kind;

std::string shape_text(const OutlineRow& row) {
    if (row.shard != nullptr && !lies_inside(row.shard->box, row.tensor->shape)) return "outside the tensor";
    if (row.shard != nullptr && row.shard->box.shape != row.tensor->shape) return format_box(row.shard->box);
    if (row.kind == Kind::cells) return row.children.empty() ? "" : counted(row.cell_count, "expert");
    if (row.tensor != nullptr) return format_shape(row.tensor->shape);
    if (row.value != nullptr) return "= " + describe(row.value->value, 40);
    if (row.kind == Kind::rank || row.kind == Kind::file) return counted(row.tensor_count, "shard");
    return row.tensor_count == 0 && row.value_count > 0 ? counted(row.value_count, "value") : "";
}

std::string cell_text(const OutlineRow& row, int column) {
    switch (column) {
        case NameTreeModel::name_column: return row.title().empty() ? "(unnamed)" : row.title();
        case NameTreeModel::shape_column: return shape_text(row);
        case NameTreeModel::type_column:
            return row.tensor != nullptr && row.kind != Kind::cells ? std::string(short_name_of(row.tensor->dtype))
                                                                    : "";
        default: return row.tensor_count > 0 || row.bytes > 0 ? format_bytes(row.bytes) : "";
    }
}

QVariant color_of_cell(Tone tone, int column) {
    if (column == NameTreeModel::shape_column || column == NameTreeModel::type_column) {
        return color_of(Tone::muted, QGuiApplication::palette());
    }
    return tone != Tone::plain ? color_of(tone, QGuiApplication::palette()) : QVariant();
}

QVariant alignment_of(int column) {
    return {(column == NameTreeModel::size_column ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter};
}

}  // namespace

void NameTreeModel::setOutline(std::shared_ptr<const OutlineRow> root) {
    beginResetModel();
    root_ = std::move(root);
    most_bytes_ = 1;
    if (root_) {
        for (const OutlineRow& top : root_->children) most_bytes_ = std::max(most_bytes_, top.bytes);
    }
    endResetModel();
}

const OutlineRow* NameTreeModel::rowAt(const QModelIndex& index) const {
    return index.isValid() ? static_cast<const OutlineRow*>(index.constInternalPointer()) : root_.get();
}

QModelIndex NameTreeModel::indexOf(const OutlineRow* row) const {
    if (row == nullptr) return {};
    const OutlineRow& above = row->parent != nullptr ? *row->parent : *root_;
    return createIndex(static_cast<int>(row - above.children.data()), name_column, row);
}

QModelIndex NameTreeModel::index(int row, int column, const QModelIndex& parent) const {
    return hasIndex(row, column, parent) ? createIndex(row, column, &rowAt(parent)->children[row]) : QModelIndex();
}

QModelIndex NameTreeModel::parent(const QModelIndex& child) const {
    return child.isValid() ? indexOf(rowAt(child)->parent) : QModelIndex();
}

int NameTreeModel::rowCount(const QModelIndex& parent) const {
    return root_ && parent.column() <= name_column ? static_cast<int>(rowAt(parent)->children.size()) : 0;
}

int NameTreeModel::columnCount(const QModelIndex& /*parent*/) const {
    return column_count;
}

const RowMark* NameTreeModel::markOn(const OutlineRow& row) const {
    if (!marks_) return nullptr;
    const auto found = marks_->find(row.original != nullptr ? row.original : &row);
    return found == marks_->end() ? nullptr : &found->second;
}

QVariant NameTreeModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    const OutlineRow& row = *rowAt(index);
    const RowMark* mark = markOn(row);
    const Tone tone = row.is_damaged ? Tone::bad : mark != nullptr ? mark->tone : Tone::plain;
    switch (role) {
        case Qt::DisplayRole: {
            // Colour alone would not tell everybody.
            const char* sign = index.column() != name_column || tone == Tone::plain ? ""
                               : tone == Tone::bad                                  ? "⚠ "
                                                                                    : "! ";
            return sign + shown(cell_text(row, index.column()));
        }
        case Qt::ToolTipRole:
            if (index.column() == shape_column) return plain_tool_tip(shown(shape_text(row)));
            return plain_tool_tip(shown(row.name().empty() ? row.title() : row.name()) +
                                  (mark != nullptr ? '\n' + shown(mark->text) : ""));
        case Qt::TextAlignmentRole: return alignment_of(index.column());
        case Qt::ForegroundRole: return color_of_cell(tone, index.column());
        case share_role: return static_cast<double>(row.bytes) / static_cast<double>(most_bytes_);
        default: return {};
    }
}

QVariant NameTreeModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal) return {};
    if (role == Qt::TextAlignmentRole) return alignment_of(section);
    if (role == Qt::InitialSortOrderRole && section != type_column) return static_cast<int>(Qt::DescendingOrder);
    if (role != Qt::DisplayRole) return {};
    return QStringList{tr("Name"), tr("Shape"), tr("Type"), tr("Size")}.value(section);
}

}  // namespace shardwright::views
