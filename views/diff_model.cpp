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

bool is_of_figures(int column) {
    return column >= static_cast<int>(DiffColumn::share);
}

QString cell_text(const DiffRow& row, DiffColumn column) {
    if (column == DiffColumn::name) return shown(row.label());
    if (!is_of_figures(static_cast<int>(column))) {
        const std::string text = text_in(column, *row.entry);
        return text.empty() ? "–" : shown(text);
    }
    const std::optional<double> figure = figure_in(column, *row.entry);
    if (!figure) return "–";
    if (column == DiffColumn::share) return percent_text(*figure);
    if (column == DiffColumn::peers) return number_text(*figure, 2) + "×";
    return number_text(*figure, column == DiffColumn::cosine ? 5 : 3);
}

QString gist_of(const DiffEntry& entry) {
    if (!entry.explanation) return shown(entry.reason()).section(';', 0, 0);
    switch (entry.explanation->kind) {
        case ExplanationKind::one_shard: return DiffModel::tr("Only in one shard");
        case ExplanationKind::transposed: return DiffModel::tr("Transposed");
        case ExplanationKind::cast: return DiffModel::tr("Equal after a cast");
        case ExplanationKind::padded: return DiffModel::tr("Equal but for padding");
        case ExplanationKind::scaled: return DiffModel::tr("Scaled");
        case ExplanationKind::rope_order: return DiffModel::tr("The other RoPE order");
        case ExplanationKind::blocks_reordered: return DiffModel::tr("Blocks in another order");
        case ExplanationKind::swapped: return DiffModel::tr("Swapped with another");
        case ExplanationKind::non_finite: break;
    }
    return DiffModel::tr("NaN or infinity");
}

std::optional<Tone> tone_of_cell(const DiffEntry& entry, DiffColumn column) {
    if (column == DiffColumn::peers && entry.against_peers > notable_ratio_to_peers) return Tone::bad;
    if (column == DiffColumn::largest && !std::isfinite(entry.max_abs)) return Tone::bad;
    const bool has_reason = entry.status == DiffStatus::renamed || !entry.why().empty();
    return column == DiffColumn::why && !has_reason ? std::optional(Tone::muted) : std::nullopt;
}

QVariant alignment_in_diff(int column) {
    return {(is_of_figures(column) ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter};
}

}  // namespace

void DiffModel::setRows(std::shared_ptr<const DiffRows> rows) {
    beginResetModel();
    rows_ = std::move(rows);
    listed_ = rows_ ? std::span(rows_->rows) : std::span<const DiffRow>();
    endResetModel();
}

void DiffModel::setSideTitles(const QString& left, const QString& right) {
    left_title_ = left;
    right_title_ = right;
    emit headerDataChanged(Qt::Horizontal, static_cast<int>(DiffColumn::left), static_cast<int>(DiffColumn::right));
}

const DiffRow* DiffModel::rowAt(const QModelIndex& index) const {
    if (!index.isValid()) return nullptr;
    return index.internalId() == top_level ? &listed_[index.row()]
                                           : &listed_[index.internalId() - 1].members[index.row()];
}

QModelIndex DiffModel::indexOf(std::string_view name) const {
    for (int top = 0; top < std::ssize(listed_); ++top) {
        const DiffRow& row = listed_[top];
        const auto member = std::ranges::find(row.members, name, &DiffRow::label);
        if (member != row.members.end()) return createIndex(static_cast<int>(member - row.members.begin()), 0, top + 1);
        if (row.entry->name == name) return createIndex(top, 0, top_level);
    }
    return {};
}

QModelIndex DiffModel::neighbourOf(const QModelIndex& from, bool is_forward) const {
    const int step = is_forward ? 1 : -1;
    // A group stands for its first member.
    const QModelIndex start =
        from.isValid() && rowCount(from.siblingAtColumn(0)) > 0 ? index(0, 0, from.siblingAtColumn(0)) : from;
    const QModelIndex group = start.parent();
    if (group.isValid() && hasIndex(start.row() + step, 0, group)) return index(start.row() + step, 0, group);
    const int end = is_forward ? 0 : rowCount({}) - 1;
    const QModelIndex top = index(start.isValid() ? (group.isValid() ? group : start).row() + step : end, 0, {});
    if (!top.isValid() || rowCount(top) == 0) return top;
    return index(is_forward ? 0 : rowCount(top) - 1, 0, top);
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
    return diff_column_count;
}

QVariant DiffModel::data(const QModelIndex& index, int role) const {
    const DiffRow* row = rowAt(index);
    if (row == nullptr) return {};
    const auto column = static_cast<DiffColumn>(index.column());
    if (role == Qt::DisplayRole) return cell_text(*row, column);
    if (role == gist_role) return column == DiffColumn::why ? gist_of(*row->entry) : QVariant();
    if (role == Qt::ToolTipRole) return plain_tool_tip(cell_text(*row, column));
    if (role == Qt::TextAlignmentRole) return alignment_in_diff(index.column());
    if (role == Qt::ForegroundRole) {
        const std::optional<Tone> tone = tone_of_cell(*row->entry, column);
        return tone ? color_of(*tone, QGuiApplication::palette()) : QVariant();
    }
    const double relative = row->entry->relative_l2;
    if (role != share_role || relative == 0) return {};
    return std::isfinite(relative) ? relative / rows_->largest_relative : 1.0;
}

QVariant DiffModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal) return {};
    if (role == Qt::TextAlignmentRole) return alignment_in_diff(section);
    if (role == Qt::InitialSortOrderRole && is_of_figures(section)) {
        return static_cast<int>(section == static_cast<int>(DiffColumn::cosine) ? Qt::AscendingOrder
                                                                                : Qt::DescendingOrder);
    }
    if (role == Qt::ToolTipRole && section == static_cast<int>(DiffColumn::peers)) {
        return tr("Its relative L2 over the median of the same weight in all layers and experts");
    }
    if (role != Qt::DisplayRole) return {};
    return QStringList{tr("Name"),    tr("Why it differs"), left_title_,   right_title_, tr("Elements"),
                       tr("Max |Δ|"), tr("Relative L2"),    tr("× peers"), tr("Cosine")}
        .value(section);
}

}  // namespace shardwright::views
