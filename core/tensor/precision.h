#pragma once

#include "core/tensor/dtype.h"

namespace shardwright {

/// How finely a dtype, or the component of a complex one, resolves numbers. All 0 for integers.
struct Precision {
    double epsilon = 0;       ///< The step from 1 to the next number.
    double least_normal = 0;  ///< Numbers between this and 0 are subnormal.

    [[nodiscard]] double least_step() const { return epsilon * least_normal; }
};

[[nodiscard]] inline Precision precision_of(DType dtype) {
    switch (component_of(dtype)) {
        case DType::float64: return {0x1p-52, 0x1p-1022};
        case DType::float32: return {0x1p-23, 0x1p-126};
        case DType::float16: return {0x1p-10, 0x1p-14};
        case DType::bfloat16: return {0x1p-7, 0x1p-126};
        case DType::float8_e4m3fn: return {0x1p-3, 0x1p-6};
        case DType::float8_e5m2: return {0x1p-2, 0x1p-14};
        case DType::float8_e4m3fnuz: return {0x1p-3, 0x1p-7};
        case DType::float8_e5m2fnuz: return {0x1p-2, 0x1p-15};
        case DType::float8_e8m0fnu: return {1, 0x1p-127};
        case DType::float4_e2m1fn_x2: return {0x1p-1, 1};
        default: return {};
    }
}

}  // namespace shardwright
