#pragma once

#include <cstdint>

#include "core/base/host_device.h"

/// Conversions of single floating-point numbers, bit for bit as torch makes them on an x86 CPU. The CPU and the GPU
/// run these same routines. No result depends on what arithmetic makes of a NaN, in which processors differ.
namespace shardwright {

namespace float32_bits {
inline constexpr std::uint32_t sign = 0x80000000;
inline constexpr std::uint32_t infinity = 0x7f800000;
inline constexpr std::uint32_t quiet = 0x00400000;
}  // namespace float32_bits

SHARDWRIGHT_HOST_DEVICE constexpr float float_of(std::uint32_t bits) {
    return __builtin_bit_cast(float, bits);
}
SHARDWRIGHT_HOST_DEVICE constexpr std::uint32_t bits_of(float value) {
    return __builtin_bit_cast(std::uint32_t, value);
}

/// What a narrow format does with its highest codes.
enum class Specials : std::uint8_t {
    ieee,               ///< Infinities and NaNs in the top exponent.
    finite,             ///< No infinity; all ones is NaN; overflow gives the largest number.
    finite_single_zero  ///< No infinity; the code of -0 is NaN; overflow gives NaN.
};

template <typename Code, int MantissaBits, int Bias, Specials Kind>
struct NarrowFloat {
    using Bits = Code;
    static constexpr std::uint32_t sign = 1U << (8 * sizeof(Code) - 1);
    static constexpr std::uint32_t mantissa_mask = (1U << MantissaBits) - 1;
    static constexpr std::uint32_t top_exponent = (sign - 1) & ~mantissa_mask;
    static constexpr std::uint32_t largest = Kind == Specials::ieee     ? top_exponent - 1
                                             : Kind == Specials::finite ? sign - 2
                                                                        : sign - 1;
    static constexpr int dropped_bits = 23 - MantissaBits;
    static constexpr std::uint32_t rebias = static_cast<std::uint32_t>(127 - Bias) << 23;
    /// The float32 whose last mantissa bit is worth one subnormal step: adding it rounds to such steps.
    static constexpr float subnormal_anchor = float_of(rebias + ((dropped_bits + 1U) << 23));

    SHARDWRIGHT_HOST_DEVICE static constexpr float decode(Code code) {
        if (Kind == Specials::finite_single_zero && code == sign) {
            return float_of(float32_bits::infinity | 1);
        }
        const std::uint32_t magnitude = code & (sign - 1);
        std::uint32_t bits = (magnitude << dropped_bits) + rebias;
        if (magnitude > largest) {
            const std::uint32_t payload = (magnitude & mantissa_mask) << dropped_bits;
            bits = float32_bits::infinity | payload | (payload != 0 ? float32_bits::quiet : 0);
        } else if (magnitude <= mantissa_mask) {
            const auto anchored = float_of(bits_of(subnormal_anchor) + magnitude);
            bits = bits_of(anchored - subnormal_anchor);
        }
        return float_of(bits | ((code & sign) != 0 ? float32_bits::sign : 0));
    }

    /// The nearest code, ties to even, for the bits of a positive number. It may exceed `largest`.
    SHARDWRIGHT_HOST_DEVICE static constexpr std::uint32_t round(std::uint32_t magnitude) {
        if (magnitude < rebias + (1U << 23)) {
            const float anchored = float_of(magnitude) + subnormal_anchor;
            return bits_of(anchored) - bits_of(subnormal_anchor);
        }
        const std::uint32_t is_odd = (magnitude >> dropped_bits) & 1;
        return (magnitude - rebias + (1U << (dropped_bits - 1)) - 1 + is_odd) >> dropped_bits;
    }

    SHARDWRIGHT_HOST_DEVICE static constexpr bool overflows(float value) {
        const std::uint32_t magnitude = bits_of(value) & ~float32_bits::sign;
        return magnitude < float32_bits::infinity && round(magnitude) > largest;
    }

    SHARDWRIGHT_HOST_DEVICE static constexpr Code encode(float value) {
        const auto bits = bits_of(value);
        const std::uint32_t magnitude = bits & ~float32_bits::sign;
        const bool is_nan = magnitude > float32_bits::infinity;
        std::uint32_t code = round(magnitude);
        if constexpr (Kind == Specials::finite_single_zero) {
            if (code > largest) return static_cast<Code>(sign);
            if (code == 0) return 0;
        } else if (is_nan) {
            const std::uint32_t payload = ((magnitude | float32_bits::quiet) >> dropped_bits) & mantissa_mask;
            code = sizeof(Code) == 1 ? sign - 1 : top_exponent | payload;
        } else if (code > largest) {
            code = Kind == Specials::ieee ? top_exponent : largest;
        }
        return static_cast<Code>(code | (bits != magnitude ? sign : 0));
    }
};

using Float16 = NarrowFloat<std::uint16_t, 10, 15, Specials::ieee>;
using Float8E5M2 = NarrowFloat<std::uint8_t, 2, 15, Specials::ieee>;
using Float8E4M3 = NarrowFloat<std::uint8_t, 3, 7, Specials::finite>;
using Float8E4M3Fnuz = NarrowFloat<std::uint8_t, 3, 8, Specials::finite_single_zero>;
using Float8E5M2Fnuz = NarrowFloat<std::uint8_t, 2, 16, Specials::finite_single_zero>;

struct BFloat16 {
    using Bits = std::uint16_t;

    SHARDWRIGHT_HOST_DEVICE static constexpr float decode(Bits code) {
        return float_of(static_cast<std::uint32_t>(code) << 16);
    }

    SHARDWRIGHT_HOST_DEVICE static constexpr bool overflows(float value) {
        const std::uint32_t magnitude = bits_of(value) & ~float32_bits::sign;
        return magnitude >= 0x7f7f8000 && magnitude < float32_bits::infinity;
    }

    /// torch's vector code, which casts from 32 and 64 bits, gives all ones for NaN; its scalar code gives 0x7fc0.
    SHARDWRIGHT_HOST_DEVICE static constexpr Bits nan_from(std::int64_t width) { return width >= 4 ? 0xffff : 0x7fc0; }

    SHARDWRIGHT_HOST_DEVICE static constexpr Bits encode(float value, Bits nan) {
        const auto bits = bits_of(value);
        const auto rounded = static_cast<Bits>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
        return (bits & ~float32_bits::sign) > float32_bits::infinity ? nan : rounded;
    }
};

/// Casts from and to it go by way of float32. A NaN keeps its sign and the top of its payload, and turns quiet.
struct Float64 {
    using Bits = std::uint64_t;
    static constexpr Bits sign = Bits{1} << 63;
    static constexpr Bits infinity = Bits{0x7ff} << 52;
    static constexpr int dropped_bits = 52 - 23;

    SHARDWRIGHT_HOST_DEVICE static constexpr float decode(Bits code) {
        const auto nan = static_cast<std::uint32_t>((code & sign) >> 32 | (code >> dropped_bits & ~float32_bits::sign));
        const auto rounded = static_cast<float>(__builtin_bit_cast(double, code));
        return float_of((code & ~sign) > infinity ? nan | float32_bits::infinity | float32_bits::quiet
                                                  : bits_of(rounded));
    }

    /// Whether `code` is finite, and its float32 is not.
    SHARDWRIGHT_HOST_DEVICE static constexpr bool exceeds_float32(Bits code) {
        return (code & ~sign) >= 0x47effffff0000000 && (code & ~sign) < infinity;
    }

    SHARDWRIGHT_HOST_DEVICE static constexpr Bits encode(float value) {
        const Bits magnitude = bits_of(value) & ~float32_bits::sign;
        const Bits nan =
            (Bits{bits_of(value)} << 32 & sign) | infinity | (magnitude | float32_bits::quiet) << dropped_bits;
        return magnitude > float32_bits::infinity ? nan : __builtin_bit_cast(Bits, static_cast<double>(value));
    }
};

/// A bare exponent, used for block scales. It is only ever decoded.
struct Float8E8M0 {
    using Bits = std::uint8_t;

    SHARDWRIGHT_HOST_DEVICE static constexpr float decode(Bits code) {
        const std::uint32_t exponent = static_cast<std::uint32_t>(code) << 23;
        return float_of(code == 0 ? float32_bits::quiet : code == 0xff ? exponent | 1 : exponent);
    }
};

}  // namespace shardwright
