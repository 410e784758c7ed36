#pragma once

#include "core/engine/writer.h"

namespace shardwright::megatron {

/// Writes a torch_dist checkpoint into `folder` of the target. With `is_tracked`, the target is a root for `--load`.
[[nodiscard]] std::unique_ptr<Writer> make_dist_writer_in(const std::string& folder, bool is_tracked,
                                                          const Checkpoint& checkpoint, const WriteOptions& options);

}  // namespace shardwright::megatron
