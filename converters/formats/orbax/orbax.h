#pragma once

#include "core/checkpoint/format.h"

/// Orbax, which Tunix and most JAX trainers save with: a step is a folder of items, and an item is a tree of zarr
/// arrays or a JSON file. Flax's msgpack files are here too, since old Orbax kept its trees in them.
namespace shardwright::orbax {

/// False for a folder of steps.
[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);

/// Writes a step if the checkpoint was read from one, and otherwise a lone tree item. Names stay as they are.
[[nodiscard]] std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options);

/// Gives the entries the names that they have in a step of Tunix, and says so.
[[nodiscard]] Checkpoint adapt_to_tunix(Checkpoint checkpoint, ConversionOptions& options);
/// Writes such a step, whether or not `checkpoint` has those names yet.
[[nodiscard]] std::unique_ptr<Writer> make_tunix_step_writer(const Checkpoint& checkpoint, const WriteOptions& options);
/// The same, but a target that is not named as a step becomes a run that holds it, so that Tunix finds it.
[[nodiscard]] std::unique_ptr<Writer> make_tunix_writer(const Checkpoint& checkpoint, const WriteOptions& options);
/// Opens what that writes.
[[nodiscard]] Checkpoint open_tunix(const Location& location);

}  // namespace shardwright::orbax
