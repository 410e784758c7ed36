#pragma once

#include <QAbstractTableModel>
#include <memory>
#include <vector>

#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

namespace shardwright::views {

/// The elements of an area of a plane, in C order.
struct Numbers {
    DType dtype = DType::float32;
    Box area = Box::whole({0, 0});
    std::vector<std::byte> bytes = {};

    /// `row` and `column` count from the start of the area.
    [[nodiscard]] QString text_at(int row, int column) const;
};

/// Numbers, element by element. Rows and columns are headed by their indices in the tensor.
class NumberTableModel : public QAbstractTableModel {
    Q_OBJECT

public:
    using QAbstractTableModel::QAbstractTableModel;

    void setNumbers(std::shared_ptr<const Numbers> numbers);
    void clear() { setNumbers(std::make_shared<Numbers>()); }
    [[nodiscard]] const std::shared_ptr<const Numbers>& numbers() const { return numbers_; }

    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    std::shared_ptr<const Numbers> numbers_ = std::make_shared<Numbers>();
};

}  // namespace shardwright::views
