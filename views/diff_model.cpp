#include "views/diff_model.h"

#include <QGuiApplication>
#include <algorithm>
#include <cmath>

#include "views/numbers.h"
#include "views/share_bar_delegate.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

/// The internal id of a member is one more than its group's row.
constexpr quintptr top_level = 0;

QString cell_text(const DiffRow& row, int column) {
    if (column == DiffModel::name_column) return shown(row.label);
    if (column == DiffModel::why_column) return why_text(row);
    const Comparison* figures = row.comparison;
    if (figures == nullptr || figures->compared == 0) return "–";
    if (column == DiffModel::share_column) {
        return percent_text(static_cast<double>(figures->differing) / static_cast<double>(figures->compared));
    }
    return number_text(column == DiffModel::largest_column ? figures->max_abs : figures->relative_l2);
}

bool has_reason(const DiffRow& row) {
    return row.verdict == Verdict::renamed || (row.comparison != nullptr && !row.comparison->why().empty());
}

}  // namespace

QString why_text(const DiffRow& row) {
    if (row.verdict == Verdict::renamed) return DiffModel::tr("Renamed to %1").arg(shown(row.right));
    if (row.verdict == Verdict::only_left) return DiffModel::tr("Only on the left");
    if (row.verdict == Verdict::only_right) return DiffModel::tr("Only on the right");
    if (row.verdict == Verdict::equal) return DiffModel::tr("Equal");
    const Comparison& comparison = *row.comparison;
    if (!comparison.why().empty()) return shown(comparison.why());
    if (!comparison.unreadable.empty()) return shown(comparison.unreadable);
    if (comparison.left.text != comparison.right.text) {
        return shown(comparison.left.text + " → " + comparison.right.text);
    }
    return DiffModel::tr("No known pattern");
}

void DiffModel::setRows(std::shared_ptr<const DiffRows> rows, std::optional<Verdict> only) {
    beginResetModel();
    rows_ = std::move(rows);
    listed_.clear();
    largest_relative_ = 0;
    for (std::size_t i = 0; rows_ && i < verdict_count; ++i) {
        const auto verdict = static_cast<Verdict>(i);
        if (only ? verdict != *only : verdict == Verdict::equal && !listed_.empty()) continue;
        for (const DiffRow& row : rows_->with(verdict)) {
            listed_.push_back(&row);
            const double relative = row.comparison != nullptr ? row.comparison->relative_l2 : 0;
            if (std::isfinite(relative)) largest_relative_ = std::max(largest_relative_, relative);
        }
    }
    endResetModel();
}

const DiffRow* DiffModel::rowAt(const QModelIndex& index) const {
    if (!index.isValid()) return nullptr;
    return index.internalId() == top_level ? listed_[index.row()]
                                           : &listed_[index.internalId() - 1]->members[index.row()];
}

QModelIndex DiffModel::indexOf(std::string_view label) const {
    for (int top = 0; top < std::ssize(listed_); ++top) {
        const DiffRow& row = *listed_[top];
        const auto member = std::ranges::find(row.members, label, &DiffRow::label);
        if (member != row.members.end()) return createIndex(static_cast<int>(member - row.members.begin()), 0, top + 1);
        if (row.label == label || (!label.empty() && row.right == label)) return createIndex(top, 0, top_level);
    }
    return {};
}

QModelIndex DiffModel::index(int row, int column, const QModelIndex& parent) const {
    if (!hasIndex(row, column, parent)) return {};
    return createIndex(row, column, parent.isValid() ? static_cast<quintptr>(parent.row()) + 1 : top_level);
}

QModelIndex DiffModel::parent(const QModelIndex& child) const {
    if (!child.isValid() || child.internalId() == top_level) return {};
    return createIndex(static_cast<int>(child.internalId() - 1), 0, top_level);
}

int DiffModel::rowCount(const QModelIndex& parent) const {
    if (parent.column() > 0) return 0;
    return static_cast<int>(parent.isValid() ? rowAt(parent)->members.size() : listed_.size());
}

int DiffModel::columnCount(const QModelIndex& /*parent*/) const {
    return column_count;
}

QVariant DiffModel::data(const QModelIndex& index, int role) const {
    const DiffRow* row = rowAt(index);
    if (row == nullptr) return {};
    if (role == Qt::DisplayRole) return cell_text(*row, index.column());
    if (role == Qt::ToolTipRole) return plain_tool_tip(cell_text(*row, index.column()));
    if (role == Qt::ForegroundRole && index.column() == why_column && !has_reason(*row)) {
        return color_of(Tone::muted, QGuiApplication::palette());
    }
    if (role != share_role || row->comparison == nullptr || row->comparison->relative_l2 == 0) return {};
    return std::isfinite(row->comparison->relative_l2) ? row->comparison->relative_l2 / largest_relative_ : 1.0;
}

QVariant DiffModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal || role != Qt::DisplayRole) return {};
    return QStringList{tr("Name"), tr("Why it differs"), tr("Elements"), tr("Max |Δ|"), tr("Relative L2")}.value(
        section);
}

}  // namespace shardwright::views
