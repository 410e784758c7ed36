#pragma once

#include <span>

#include "core/engine/reductions.h"

/// Elements of any dtype as numbers that the CPU's reductions can work on. Nothing is rounded.
namespace shardwright::cpu {

/// Whether a float holds every element of `dtype`.
[[nodiscard]] bool fits_float(DType dtype);

/// The dtype must fit.
void decode(Elements elements, std::span<float> into);

/// An element of any dtype. Only complex and packed ones have a second part.
struct Parts {
    Wide first = 0;
    Wide second = 0;
};

void decode(Elements elements, std::span<Parts> into);

}  // namespace shardwright::cpu
