#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

namespace shardwright {

/// A copy of an N-dimensional array between two strided arrangements. Strides are in elements.
struct StridedCopy {
    std::int64_t width;
    Dims shape;
    Dims from_strides;
    Dims to_strides;

    /// The same copy with as few axes as possible: axes of extent 1 go, and neighbours that are contiguous on both
    /// sides become one. At least one axis remains.
    [[nodiscard]] StridedCopy merged() const;
};

class Arithmetic;
class Reductions;

/// Runs tile operations. One Device serves all threads.
class Device {
public:
    /// Memory that the host can read and write, and that the Device can work on. It starts uninitialised.
    using Buffer = std::shared_ptr<std::byte>;

    virtual ~Device() = default;

    [[nodiscard]] virtual std::string_view name() const = 0;
    [[nodiscard]] virtual Buffer allocate(std::int64_t bytes) const = 0;

    [[nodiscard]] virtual const Reductions& reductions() const = 0;
    /// The host's, unless the Device has its own.
    [[nodiscard]] virtual const Arithmetic& arithmetic() const;

    /// The arrays may have any alignment and must not overlap.
    virtual void gather(const StridedCopy& copy, const std::byte* from, std::byte* to) const = 0;

    /// As `cast_floats`.
    virtual std::int64_t cast(DType from_type, DType to_type, const std::byte* from, std::byte* to,
                              std::int64_t count) const = 0;
};

[[nodiscard]] const Device& cpu_device();

}  // namespace shardwright
