#pragma once

#include "converters/trainers/folder.h"
#include "core/checkpoint/format.h"

namespace shardwright::runs {

/// Whether `file` starts as a torch.save with tensors in it, a safetensors or an HDF5 file does. It may be damaged.
[[nodiscard]] bool starts_as_saved_tensors(const ByteSource& file);

/// The names in `folder` of the files and folders that are or hold a checkpoint, whatever they are called. It goes by
/// the first bytes of files, at any depth, and passes over caches, data and the labels that are `known`.
[[nodiscard]] std::vector<std::string> checkpoints_in(const Folder& folder,
                                                      const std::function<bool(const std::string&)>& is_known,
                                                      std::span<const Format> formats);

}  // namespace shardwright::runs
