#pragma once

#include <set>
#include <unordered_map>

#include "core/analysis/model_map.h"
#include "views/rank_mesh.h"

namespace shardwright::gui {

/// What each rank has saved, or where the files tell no ranks, what each file holds. Either is a tile of the mesh.
class Holdings {
public:
    struct Tile {
        std::int64_t bytes = 0;
        std::size_t shards = 0;
        std::set<std::int64_t> layers = {};
        std::set<std::int64_t> experts = {};
        std::vector<const ByteSource*> files = {};
        bool is_damaged = false;  ///< One of its files is missing or short.
    };

    Holdings() = default;
    /// `checkpoint` must outlive it.
    Holdings(const Checkpoint& checkpoint, const ModelMap& map);

    [[nodiscard]] bool is_by_rank() const { return is_by_rank_; }
    [[nodiscard]] const std::vector<Tile>& tiles() const { return tiles_; }
    [[nodiscard]] const views::RankMesh::Arrangement& arrangement() const { return arrangement_; }
    /// Nothing if it has no rank where others have.
    [[nodiscard]] std::optional<int> tile_of(const Shard& shard) const;
    /// Of the file with that name or label.
    [[nodiscard]] std::optional<int> tile_of(const std::string& file) const;

    /// "rank 5 (pp 0, ep 2, tp 1)", or a file's name.
    [[nodiscard]] QString name_of(int tile) const;
    /// "rank 4 (pp 1, tp 1): layers 15–29 · 136 shards · 45.2 MB · __4_0.distcp"
    [[nodiscard]] QString describe(int tile) const;

private:
    void add(const MappedTensor& tensor, const Shard& shard);
    void arrange();

    bool is_by_rank_ = false;
    std::vector<SavedAxis> mesh_;
    std::vector<Tile> tiles_;
    std::unordered_map<std::string, int> tiles_by_file_;
    views::RankMesh::Arrangement arrangement_;
};

/// "0–11", "0–3, 8–11", or with "…" for the middle of many.
[[nodiscard]] QString ranges_text(const std::set<std::int64_t>& numbers);

}  // namespace shardwright::gui
