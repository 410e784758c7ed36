#pragma once

#include "core/checkpoint/format.h"

/// NeMo wraps other formats: NeMo 2 in a step folder with weights/ and context/, NeMo 1 in a .nemo archive, which may
/// also be left unpacked. All but the weights become side files.
namespace shardwright::nemo {

[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);

/// Only NeMo 2 steps with Megatron's weights are written.
[[nodiscard]] Checkpoint adapt(Checkpoint checkpoint, ConversionOptions& options);
[[nodiscard]] std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options);

}  // namespace shardwright::nemo
