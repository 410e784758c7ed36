#include "views/shard_table_model.h"

#include <algorithm>

#include "core/base/units.h"
#include "views/colors.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

QVariant alignment_in_table(int column) {
    return {(column == ShardTableModel::size_column ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter};
}

}  // namespace

std::vector<MappedShard> mapped_shards(const Tensor& tensor) {
    std::vector<MappedShard> shards;
    for (const Shard& shard : tensor.source->shards()) shards.push_back({shard.box, shard.rank, shard.file->name()});
    std::ranges::stable_sort(shards, {}, [](const MappedShard& shard) -> const Dims& { return shard.box.origin; });
    return shards;
}

void ShardTableModel::setShards(const Tensor& tensor, std::vector<MappedShard> shards) {
    beginResetModel();
    dtype_ = tensor.dtype;
    shape_ = tensor.shape;
    shards_ = std::move(shards);
    endResetModel();
}

QModelIndex ShardTableModel::indexOf(const Box& box) const {
    return index(static_cast<int>(std::ranges::find(shards_, box, &MappedShard::box) - shards_.begin()), 0);
}

int ShardTableModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(shards_.size());
}

int ShardTableModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : column_count;
}

QString ShardTableModel::cellText(const MappedShard& shard, int column) const {
    const bool is_sound = lies_inside(shard.box, shape_);
    switch (column) {
        case rank_column: return shard.rank == unknown_rank ? "–" : QString::number(shard.rank);
        case box_column: return is_sound ? shown(format_box(shard.box)) : tr("outside the tensor");
        case file_column: return shown(shard.file);
        default: return is_sound ? shown(format_bytes(volume(shard.box.shape) * width_of(dtype_))) : QString();
    }
}

QVariant ShardTableModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    const MappedShard& shard = shards_[index.row()];
    if (role == Qt::DisplayRole) return cellText(shard, index.column());
    if (role == Qt::TextAlignmentRole) return alignment_in_table(index.column());
    if (role == Qt::DecorationRole && index.column() == rank_column) return rank_color(shard.rank);
    return {};
}

QVariant ShardTableModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal) return {};
    if (role == Qt::TextAlignmentRole) return alignment_in_table(section);
    if (role != Qt::DisplayRole) return {};
    return QStringList{tr("Rank"), tr("Elements"), tr("File"), tr("Size")}.value(section);
}

}  // namespace shardwright::views
