#pragma once

#include <QAbstractTableModel>
#include <vector>

#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

namespace shardwright::views {

/// An area of a plane, element by element. Rows and columns are headed by their indices in the tensor.
class NumberTableModel : public QAbstractTableModel {
    Q_OBJECT

public:
    using QAbstractTableModel::QAbstractTableModel;

    /// `bytes` are the elements of `area` in C order.
    void setNumbers(DType dtype, Box area, std::vector<std::byte> bytes);
    void clear() { setNumbers(dtype_, Box::whole({0, 0}), {}); }

    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    DType dtype_ = DType::float32;
    Box area_ = Box::whole({0, 0});
    std::vector<std::byte> bytes_;
};

}  // namespace shardwright::views
