#pragma once

#include "core/checkpoint/format.h"

/// NeMo wraps other formats: NeMo 2 in a step folder with weights/ and context/, NeMo 1 in a .nemo archive, which may
/// also be left unpacked. All but the weights become side files.
namespace shardwright::nemo {

[[nodiscard]] bool detect(const Location& location);
[[nodiscard]] Checkpoint open(const Location& location);

}  // namespace shardwright::nemo
