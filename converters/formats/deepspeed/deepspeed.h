#pragma once

#include "core/checkpoint/format.h"

/// What DeepSpeed's `save_checkpoint` writes into the folder of one tag, with ZeRO stage 1, 2 or 3 or without ZeRO.
namespace shardwright::deepspeed {

/// True for a tag's folder. For a file in it, true only if the folder's files are merged, so that those of any other
/// layout still open one by one as torch.save files. False for the folder above, which holds `latest`.
[[nodiscard]] bool detect(const Location& location);

/// Also of the folder above, by its `latest`.
[[nodiscard]] Checkpoint open(const Location& location);

/// Readies a ZeRO save, as it was opened, for the ranks of `options.layout`, which become its mesh. Refuses any other
/// checkpoint, and one whose entries were changed: the target takes its form and its working weights from those files.
[[nodiscard]] Checkpoint adapt(Checkpoint checkpoint, ConversionOptions& options);

/// Of what `adapt` gave: the files of the tag.
[[nodiscard]] std::unique_ptr<Writer> make_tag_writer(const Checkpoint& checkpoint);

/// The same in a folder with the source's tag, and `latest` beside that.
[[nodiscard]] std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options);

/// Adds those of the 16-bit weights in a ZeRO save's model files. DeepSpeed loads them, but they are no entries.
void add_unlisted_checksums(Checkpoint& checkpoint);

}  // namespace shardwright::deepspeed
