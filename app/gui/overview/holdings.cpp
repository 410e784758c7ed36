#include "app/gui/overview/holdings.h"

#include <algorithm>

#include "core/base/units.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

constexpr qsizetype most_ranges_named = 3;
/// An index may claim any rank. The mesh has the files instead of more than these.
constexpr int most_rank_tiles = 1 << 16;

void add_members(std::set<std::int64_t>& numbers, const Members& members, const Box& box) {
    const std::int64_t begin = members.axis ? box.origin[*members.axis] : 0;
    const std::int64_t end = members.axis ? std::min(begin + box.shape[*members.axis], members.count) : 1;
    for (std::int64_t position = begin; position < end; ++position) {
        if (const std::optional<std::int64_t> number = members.number_at(position)) numbers.insert(*number);
    }
}

QString members_text(const QString& one, const QString& several, const std::set<std::int64_t>& numbers) {
    return numbers.empty() ? QString() : (numbers.size() == 1 ? one : several) + ' ' + ranges_text(numbers);
}

QString layers_text(const std::set<std::int64_t>& layers) {
    return members_text(QObject::tr("layer"), QObject::tr("layers"), layers);
}

auto files_with_shards(const Checkpoint& checkpoint) {
    std::set<std::string, decltype(&natural_less)> names(&natural_less);
    for (const Tensor& tensor : checkpoint.tensors) {
        for (const Shard& shard : tensor.source->shards()) names.insert(shard.file->name());
    }
    return names;
}

}  // namespace

QString ranges_text(const std::set<std::int64_t>& numbers) {
    QStringList ranges;
    for (auto first = numbers.begin(); first != numbers.end();) {
        auto last = std::adjacent_find(first, numbers.end(), [](std::int64_t a, std::int64_t b) { return b != a + 1; });
        if (last == numbers.end()) --last;
        ranges << (first == last ? QString::number(*first) : QString("%1–%2").arg(*first).arg(*last));
        first = ++last;
    }
    if (ranges.size() > most_ranges_named) ranges = QStringList{ranges[0], ranges[1], "…", ranges.last()};
    return ranges.join(", ");
}

Holdings::Holdings(const Checkpoint& checkpoint, const ModelMap& map) : mesh_(checkpoint.mesh) {
    std::int64_t ranks = totals_of(checkpoint).ranks;
    is_by_rank_ = ranks > 1 && ranks <= most_rank_tiles;
    // The last ranks of a mesh may have saved nothing.
    for (const SavedAxis& axis : mesh_) ranks = std::max(ranks, std::int64_t{axis.stride} * axis.size);
    if (is_by_rank_) tiles_.resize(static_cast<std::size_t>(std::min<std::int64_t>(ranks, most_rank_tiles)));
    if (!is_by_rank_ || ranks > most_rank_tiles) mesh_.clear();
    if (!is_by_rank_) {
        const auto names = files_with_shards(checkpoint);
        for (const std::string& name : names) tiles_by_file_.emplace(name, static_cast<int>(tiles_by_file_.size()));
        tiles_.resize(names.size());
    }
    std::set<const TensorSource*> known;
    for (const MappedTensor& tensor : map.tensors) {
        if (!known.insert(tensor.source.get()).second) continue;
        for (const Shard& shard : tensor.source->shards()) add(tensor, shard);
        for (const Shard& shard : tensor.source->replicas()) add(tensor, shard);
    }
    for (const Damage& damage : checkpoint.damage) {
        if (damage.kind != DamageKind::file) continue;
        for (const std::string& file : damage.files) {
            if (const std::optional<int> tile = tile_of(file)) tiles_[*tile].is_damaged = true;
        }
    }
    arrange();
}

void Holdings::add(const MappedTensor& tensor, const Shard& shard) {
    const std::optional<int> place = tile_of(shard);
    if (!place) return;
    Tile& tile = tiles_[*place];
    if (std::ranges::find(tile.files, shard.file.get()) == tile.files.end()) {
        // The chunks of a zarr array are a file each, and there is no room to name them all.
        if (tile.files.size() <= most_ranges_named) tile.files.push_back(shard.file.get());
        tiles_by_file_.try_emplace(shard.file->name(), *place);
        tiles_by_file_.try_emplace(shard.file->label(), *place);
    }
    if (volume(shard.box.shape) == 0) return;
    ++tile.shards;
    tile.bytes += volume(shard.box.shape) * width_of(tensor.dtype);
    if (tensor.role != Role::model) return;
    add_members(tile.layers, tensor.layers, shard.box);
    add_members(tile.experts, tensor.experts, shard.box);
}

void Holdings::arrange() {
    arrangement_ = views::RankMesh::Arrangement::of(static_cast<int>(tiles_.size()), mesh_);
    for (views::RankMesh::Arrangement::Stage& stage : arrangement_.stages) {
        std::set<std::int64_t> layers;
        for (const int rank : stage.ranks) layers.insert(tiles_[rank].layers.begin(), tiles_[rank].layers.end());
        if (!stage.title.isEmpty()) stage.remark = layers_text(layers);
    }
}

std::optional<int> Holdings::tile_of(const Shard& shard) const {
    if (!is_by_rank_) return tile_of(shard.file->name());
    return shard.rank >= 0 && shard.rank < std::ssize(tiles_) ? std::optional(shard.rank) : std::nullopt;
}

std::optional<int> Holdings::tile_of(const std::string& file) const {
    const auto found = tiles_by_file_.find(file);
    return found == tiles_by_file_.end() ? std::nullopt : std::optional(found->second);
}

QString Holdings::name_of(int tile) const {
    if (!is_by_rank_) return shown(tiles_[tile].files.front()->name());
    QStringList places;
    for (const char* name : {"pp", "dp", "fsdp", "ep", "cp", "tp"}) {
        const auto axis = std::ranges::find(mesh_, name, &SavedAxis::name);
        if (axis == mesh_.end() || axis->size < 2 || axis->stride < 1) continue;
        places << QString("%1 %2").arg(name).arg(tile / axis->stride % axis->size);
    }
    return QObject::tr("rank %1").arg(tile) + (places.isEmpty() ? QString() : " (" + places.join(", ") + ')');
}

QString Holdings::describe(int tile) const {
    const Tile& held = tiles_[tile];
    if (held.files.empty()) return QObject::tr("%1 has saved no tensor").arg(name_of(tile));
    QStringList facts{layers_text(held.layers),
                      members_text(QObject::tr("expert"), QObject::tr("experts"), held.experts),
                      shown(counted(held.shards, is_by_rank_ ? "shard" : "tensor")), shown(format_bytes(held.bytes))};
    facts.removeAll({});
    QStringList files;
    for (const ByteSource* file : held.files) files << (files.size() < most_ranges_named ? shown(file->name()) : "…");
    if (is_by_rank_) facts << files.join(", ");
    if (held.is_damaged) facts << QObject::tr("missing or damaged");
    return name_of(tile) + ": " + facts.join(" · ");
}

}  // namespace shardwright::gui
