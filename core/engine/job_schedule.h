#pragma once

#include "core/engine/bands.h"
#include "core/engine/engine.h"
#include "core/engine/small_shards.h"

namespace shardwright {

/// Small enough to stay in a core's cache between the read, the checksum and the write.
inline constexpr std::int64_t usual_tile_bytes = 512 * kibibyte;

/// The part of its tensor that `job` streams.
[[nodiscard]] Box box_of(const TensorJob& job);

/// Of the tensor of `job`, and of its twin.
[[nodiscard]] std::vector<SmallShards> small_shards_of(const TensorJob& job);

/// How one job is cut into tiles.
struct Engine::Schedule {
    Bands bands{Box::whole({0}), 1};
    std::int64_t tile_bytes = 0;  ///< The most that a band, or what is read ahead for it, needs of any buffer.
    bool is_ordered = false;
    std::int64_t streams = 0;  ///< Compressed shards that stay open from one band to the next.
    std::vector<SmallShards> small_shards = {};
};

}  // namespace shardwright
