#pragma once

#include "core/checkpoint/format.h"

/// What DeepSpeed's `save_checkpoint` writes into the folder of one tag, with ZeRO stage 1, 2 or 3 or without ZeRO.
namespace shardwright::deepspeed {

/// True for a tag's folder. For a file in it, true only if the folder's files are merged, so that those of any other
/// layout still open one by one as torch.save files. False for the folder above, which holds `latest`.
[[nodiscard]] bool detect(const Location& location);

[[nodiscard]] Checkpoint open(const Location& location);

}  // namespace shardwright::deepspeed
