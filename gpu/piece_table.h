#pragma once

#include <vector>

#include "core/engine/device.h"
#include "gpu/slot.h"

namespace shardwright::gpu {

/// The pieces of one launch, in the widest units that their alignment allows.
class PieceTable {
public:
    /// Whether `add` can take `piece`, whose axes are merged.
    [[nodiscard]] static bool can_describe(const Gather& piece);

    /// A kernel must be able to reach both of its sides. Either all pieces of a table have a cast, or none.
    void add(const Gather& piece);

    [[nodiscard]] std::int64_t bytes() const { return static_cast<std::int64_t>(pieces_.size() * sizeof(Piece)); }

    /// Queues the upload of the table, and empties it.
    [[nodiscard]] Batch upload(Slot& slot);

private:
    struct Runs;

    void add_stretch(const Gather& piece, const Runs& runs, std::int64_t first, std::int64_t units, std::int64_t unit);

    std::vector<Piece> pieces_;
    std::int64_t tasks_ = 0;
};

}  // namespace shardwright::gpu
