#include "views/number_table_model.h"

#include "core/tensor/element.h"
#include "views/color_map.h"
#include "views/colors.h"

namespace shardwright::views {

QString Numbers::text_at(int row, int column) const {
    return QString::fromStdString(format_element(dtype, &bytes[(row * area.shape[1] + column) * width_of(dtype)]));
}

void NumberTableModel::setNumbers(std::shared_ptr<const Numbers> numbers) {
    beginResetModel();
    numbers_ = std::move(numbers);
    endResetModel();
}

int NumberTableModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(numbers_->area.shape[0]);
}

int NumberTableModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(numbers_->area.shape[1]);
}

QVariant NumberTableModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    if (role == Qt::TextAlignmentRole) return {Qt::AlignRight | Qt::AlignVCenter};
    if (role != Qt::DisplayRole && role != Qt::BackgroundRole && role != Qt::ForegroundRole) return {};
    const QString text = numbers_->text_at(index.row(), index.column());
    if (role == Qt::DisplayRole) return text;
    if (!text.contains("nan", Qt::CaseInsensitive) && !text.contains("inf", Qt::CaseInsensitive)) return {};
    const QColor amber(ColorMap::non_finite);
    return role == Qt::BackgroundRole ? amber : ink_on(amber);
}

QVariant NumberTableModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (role == Qt::TextAlignmentRole) return {Qt::AlignRight | Qt::AlignVCenter};
    if (role != Qt::DisplayRole) return {};
    return QString::number(numbers_->area.origin[orientation == Qt::Vertical ? 0 : 1] + section);
}

}  // namespace shardwright::views
