#include "app/gui/merge/merge_table_model.h"

#include <QGuiApplication>
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "views/numbers.h"
#include "views/share_bar_delegate.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

/// "LoRA r16 × 2 + bias"
QString how_text(const lora::WeightReport& weight) {
    QStringList parts;
    for (const lora::Contribution& part : weight.contributions) {
        parts << shown(part.kind) + (part.rank > 0 ? QString(" r%1").arg(part.rank) : "") +
                     (part.rank > 0 || part.scale != 1 ? " × " + views::number_text(part.scale) : "");
    }
    return parts.join(" + ");
}

}  // namespace

void MergeTableModel::setReport(lora::Report report) {
    beginResetModel();
    report_ = std::move(report);
    largest_update_ = 0;
    for (const lora::WeightReport& weight : report_.weights) {
        const double update = weight.figures ? weight.figures->update : 0;
        if (std::isfinite(update)) largest_update_ = std::max(largest_update_, update);
    }
    arrange();
    endResetModel();
}

void MergeTableModel::sort(int column, Qt::SortOrder direction) {
    beginResetModel();
    sort_column_ = column;
    direction_ = direction;
    arrange();
    endResetModel();
    emit sorted();
}

void MergeTableModel::arrange() {
    std::vector<double> keys;
    keys.reserve(report_.weights.size());
    for (const lora::WeightReport& weight : report_.weights) {
        const lora::Figures figures = weight.figures.value_or(lora::Figures());
        // The report has them in the order of their names.
        const std::array<double, column_count> cells{static_cast<double>(keys.size()),
                                                     static_cast<double>(weight.contributions.back().rank),
                                                     figures.update, figures.lost};
        const double key = cells.at(std::max(sort_column_, 0));
        keys.push_back((std::isnan(key) ? HUGE_VAL : key) * (direction_ == Qt::AscendingOrder ? 1 : -1));
    }
    order_.resize(keys.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](std::size_t weight) { return keys[weight]; });
}

const lora::UnmergeableTensor* MergeTableModel::misfitAt(int row) const {
    return row >= 0 && row < std::ssize(report_.unmergeable) ? &report_.unmergeable[row] : nullptr;
}

const lora::WeightReport* MergeTableModel::weightAt(int row) const {
    return row < std::ssize(report_.unmergeable) ? nullptr : &report_.weights[order_[row - report_.unmergeable.size()]];
}

int MergeTableModel::rowOf(std::string_view weight) const {
    const auto found = std::ranges::find_if(order_, [&](std::size_t i) { return report_.weights[i].name == weight; });
    return found == order_.end() ? -1 : static_cast<int>(found - order_.begin() + std::ssize(report_.unmergeable));
}

int MergeTableModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(report_.unmergeable.size() + report_.weights.size());
}

int MergeTableModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : column_count;
}

QString MergeTableModel::cellText(int row, int column) const {
    if (const lora::UnmergeableTensor* misfit = misfitAt(row)) {
        return QStringList{shown(misfit->tensor), tr("does not fit")}.value(column);
    }
    const lora::WeightReport& weight = *weightAt(row);
    if (column == name_column) return shown(weight.name);
    if (column == how_column) return how_text(weight);
    if (!weight.figures) return "–";
    return views::percent_text(column == update_column ? weight.figures->update : weight.figures->lost);
}

QVariant MergeTableModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    if (role == Qt::DisplayRole) return cellText(index.row(), index.column());
    const lora::UnmergeableTensor* misfit = misfitAt(index.row());
    if (role == Qt::ToolTipRole) {
        return views::plain_tool_tip(misfit != nullptr ? shown(misfit->reason) : cellText(index.row(), index.column()));
    }
    if (misfit != nullptr) {
        return role == Qt::ForegroundRole ? views::color_of(views::Tone::bad, QGuiApplication::palette()) : QVariant();
    }
    const std::optional<lora::Figures>& figures = weightAt(index.row())->figures;
    if (role != views::share_role || !figures) return {};
    const double share = index.column() == lost_column ? figures->lost : figures->update / largest_update_;
    return std::isfinite(share) ? share : 0.0;
}

QVariant MergeTableModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal) return {};
    if (role == Qt::DisplayRole) {
        return QStringList{tr("Weight"), tr("Merged as"), tr("Update"), tr("Lost")}.value(section);
    }
    if (role == Qt::ToolTipRole && section == update_column) return tr("The update's norm over the weight's");
    if (role == Qt::ToolTipRole && section == lost_column) return tr("The share of the update that rounding loses");
    return {};
}

}  // namespace shardwright::gui
