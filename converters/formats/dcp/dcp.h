#pragma once

#include "core/checkpoint/format.h"

/// PyTorch Distributed Checkpoint: a pickled index, and files of torch.save archives that each hold one chunk or value.
namespace shardwright::dcp {

/// The entries and files of a DCP, for formats that are built on it: the folder's other files are not looked at.
/// `inspect` is given the parsed index, in which trainers keep attributes of their own.
[[nodiscard]] Checkpoint read_entries(const Store& folder, const std::function<void(ValueRef index)>& inspect);

[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);
[[nodiscard]] std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options);

}  // namespace shardwright::dcp
