#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "core/tensor/dtype.h"

namespace shardwright {

/// A histogram on a log scale, for numbers that span many powers of two, as second moments do. Zeros and numbers that
/// are not finite are in no bin.
struct Magnitudes {
    /// Bin i holds the magnitudes from 2 to the power `first + i * step`, up to the next bin's.
    int first = 0;
    int step = 1;
    std::vector<std::int64_t> counts = {};  ///< At most 64.
};

class MagnitudeCounter {
public:
    /// From any thread. Only floating-point numbers are counted.
    void add(DType dtype, std::span<const std::byte> elements);
    [[nodiscard]] Magnitudes result() const;

private:
    static constexpr int exponent_count = 2048;

    std::mutex mutex_;
    /// By the exponent field of a float64.
    std::vector<std::int64_t> counts_ = std::vector<std::int64_t>(exponent_count);
};

}  // namespace shardwright
