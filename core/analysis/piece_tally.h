#pragma once

#include <map>
#include <mutex>

#include "core/analysis/figures.h"
#include "core/engine/engine.h"
#include "core/engine/reductions.h"

namespace shardwright {

/// Gathers what each shard of one tensor holds of each of its layers and experts, as its tiles pass.
class PieceTally {
public:
    /// Both must outlive this.
    PieceTally(const Device& device, const MappedTensor& tensor) : device_(device), tensor_(tensor) {}

    /// `part` is what the tile has of the shard, and `data` its elements in C order. It returns their summary, and may
    /// use the tile's scratch. May be called from several threads.
    [[nodiscard]] Summary take(const Tile& tile, std::size_t shard, const Box& part, const std::byte* data);

    [[nodiscard]] std::vector<PieceFigures> finish(const Padding& padding) const;

private:
    /// `box` lies in one cell.
    Summary add(std::size_t shard, const Box& box, const std::byte* data);

    const Device& device_;
    const MappedTensor& tensor_;
    std::mutex mutex_;
    std::map<std::pair<std::uint32_t, std::uint32_t>, PieceFigures> pieces_;  ///< By cell and shard.
};

}  // namespace shardwright
