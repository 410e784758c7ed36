#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/engine/partial_results.h"
#include "core/tensor/dtype.h"
#include "core/tensor/tolerance.h"

namespace shardwright {

/// Consecutive elements in a Device's memory, at any alignment.
struct Elements {
    DType dtype;
    const std::byte* data;

    [[nodiscard]] Elements from(std::int64_t position) const { return {dtype, data + position * width_of(dtype)}; }
};

/// When two elements count as the same.
struct Criterion {
    /// Without one they must have the same bits, and so the same dtype.
    std::optional<Tolerance> tolerance = std::nullopt;
    /// With a tolerance, the left is multiplied by this first.
    double left_factor = 1;
};

/// The operations of a Device that sum tiles up rather than change them. They work in at least double precision.
class Reductions {
public:
    virtual ~Reductions() = default;

    [[nodiscard]] virtual bool are_identical(const std::byte* left, const std::byte* right,
                                             std::int64_t bytes) const = 0;

    /// A complex element counts as its magnitude, and a packed one as its two numbers.
    [[nodiscard]] virtual Summary summarize(Elements elements, std::int64_t count) const = 0;

    /// Both or neither must be packed. `marks` gets a bit for each pair, from the lowest of its first byte, which is
    /// set if the pair differs.
    [[nodiscard]] virtual Difference compare(Elements left, Elements right, std::int64_t count,
                                             const Criterion& criterion, std::byte* marks) const = 0;
};

/// With AVX2 where the processor has it.
[[nodiscard]] const Reductions& cpu_reductions();
/// The same in plain loops, on any processor.
[[nodiscard]] const Reductions& portable_reductions();

}  // namespace shardwright
