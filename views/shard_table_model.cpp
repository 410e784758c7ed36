#include "views/shard_table_model.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "core/base/units.h"
#include "views/colors.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

QVariant alignment_in_table(int column) {
    return {(column == ShardTableModel::size_column ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter};
}

using FilePlaces = std::unordered_map<std::string_view, std::int64_t>;

/// In natural order. Files are few beside shards, so their names are compared only among themselves.
FilePlaces places_of_files(const std::vector<MappedShard>& shards) {
    FilePlaces places;
    std::vector<std::string_view> names;
    for (const MappedShard& shard : shards) {
        if (places.emplace(shard.file, 0).second) names.push_back(shard.file);
    }
    std::ranges::sort(names, natural_less);
    for (std::int64_t i = 0; i < std::ssize(names); ++i) places[names[i]] = i;
    return places;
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
    arrange();
    endResetModel();
}

void ShardTableModel::sort(int column, Qt::SortOrder order) {
    beginResetModel();
    sort_column_ = column;
    sort_order_ = order;
    arrange();
    endResetModel();
}

void ShardTableModel::arrange() {
    auto places = sort_column_ == file_column ? places_of_files(shards_) : FilePlaces();
    std::vector<std::int64_t> keys;
    keys.reserve(shards_.size());
    for (const MappedShard& shard : shards_) {
        keys.push_back(sort_column_ == rank_column                                     ? shard.rank
                       : sort_column_ == file_column                                   ? places[shard.file]
                       : sort_column_ == size_column && lies_inside(shard.box, shape_) ? volume(shard.box.shape)
                                                                                       : 0);
    }
    order_.resize(shards_.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](std::size_t shard) { return keys[shard]; });
    if (sort_order_ == Qt::DescendingOrder) std::ranges::reverse(order_);
}

QModelIndex ShardTableModel::indexOf(std::size_t shard) const {
    return index(static_cast<int>(std::ranges::find(order_, shard) - order_.begin()), 0);
}

QModelIndex ShardTableModel::indexOf(const Box& box) const {
    return indexOf(static_cast<std::size_t>(std::ranges::find(shards_, box, &MappedShard::box) - shards_.begin()));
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
    const MappedShard& shard = shards_[shardAt(index)];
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
