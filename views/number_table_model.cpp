#include "views/number_table_model.h"

#include "core/tensor/element.h"

namespace shardwright::views {

void NumberTableModel::setNumbers(DType dtype, Box area, std::vector<std::byte> bytes) {
    beginResetModel();
    dtype_ = dtype;
    area_ = std::move(area);
    bytes_ = std::move(bytes);
    endResetModel();
}

int NumberTableModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(area_.shape[0]);
}

int NumberTableModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(area_.shape[1]);
}

QVariant NumberTableModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    if (role == Qt::TextAlignmentRole) return {Qt::AlignRight | Qt::AlignVCenter};
    if (role != Qt::DisplayRole) return {};
    const std::int64_t element = index.row() * area_.shape[1] + index.column();
    return QString::fromStdString(format_element(dtype_, &bytes_[element * width_of(dtype_)]));
}

QVariant NumberTableModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (role == Qt::TextAlignmentRole) return {Qt::AlignRight | Qt::AlignVCenter};
    if (role != Qt::DisplayRole) return {};
    return QString::number(area_.origin[orientation == Qt::Vertical ? 0 : 1] + section);
}

}  // namespace shardwright::views
