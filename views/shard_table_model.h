#pragma once

#include <QAbstractTableModel>
#include <vector>

#include "core/checkpoint/entry.h"
#include "views/shard_map.h"

namespace shardwright::views {

/// The stored shards of `tensor`, in the C order of their first elements.
[[nodiscard]] std::vector<MappedShard> mapped_shards(const Tensor& tensor);

/// One row for each shard of a tensor.
class ShardTableModel : public QAbstractTableModel {
    Q_OBJECT

public:
    enum Column : std::uint8_t { rank_column, box_column, file_column, size_column, column_count };

    using QAbstractTableModel::QAbstractTableModel;

    void setShards(const Tensor& tensor, std::vector<MappedShard> shards);
    /// Invalid if no shard has that box.
    [[nodiscard]] QModelIndex indexOf(const Box& box) const;
    /// The position of a row's shard among those that were set.
    [[nodiscard]] std::size_t shardAt(const QModelIndex& index) const { return order_[index.row()]; }
    [[nodiscard]] QModelIndex indexOf(std::size_t shard) const;

    /// It lasts through other shards.
    void sort(int column, Qt::SortOrder order) override;

    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    [[nodiscard]] QString cellText(const MappedShard& shard, int column) const;

    void arrange();

    DType dtype_ = DType::float32;
    Dims shape_;
    std::vector<MappedShard> shards_;
    std::vector<std::size_t> order_;  ///< The shard of each row.
    int sort_column_ = box_column;
    Qt::SortOrder sort_order_ = Qt::AscendingOrder;
};

}  // namespace shardwright::views
