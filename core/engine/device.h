#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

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

/// One piece of a batch of copies.
struct Gather {
    struct Cast {
        DType from;
        DType to;
    };

    StridedCopy copy;  ///< Its width is that of the elements which are read.
    const std::byte* from;
    std::byte* to;
    /// Converts the elements on their way, as `cast_floats` does.
    std::optional<Cast> cast = std::nullopt;

    [[nodiscard]] std::int64_t to_width() const { return cast ? width_of(cast->to) : copy.width; }
    /// The part of it that has the indices [first, first + count) along `axis`.
    [[nodiscard]] Gather slice(std::size_t axis, std::int64_t first, std::int64_t count) const;
    /// Its two halves along the first axis that is longer than 1. There must be one.
    [[nodiscard]] std::pair<Gather, Gather> halves() const;
};

class Arithmetic;
class Reductions;

/// Runs tile operations. One Device serves all threads. Each operation takes any mix of host addresses and the Device's
/// resident ones, touches only the elements that it is given, and is complete when it returns.
class Device {
public:
    /// It starts uninitialised.
    using Buffer = std::shared_ptr<std::byte>;

    virtual ~Device() = default;

    [[nodiscard]] virtual std::string_view name() const = 0;

    /// Memory that the host can read and write, and that the Device works on faster than on any other of the host's.
    [[nodiscard]] virtual Buffer allocate(std::int64_t bytes) const = 0;
    /// The Device's own memory, which only its operations may touch.
    [[nodiscard]] virtual Buffer allocate_resident(std::int64_t bytes) const { return allocate(bytes); }
    /// Resident memory out of a bounded store, for what one operation hands to the next. Null if the Device has none to
    /// spare, or if it would be no faster than that of `allocate`.
    [[nodiscard]] virtual Buffer borrow_resident(std::int64_t /*bytes*/) const { return nullptr; }

    /// Returns when the Device has done all that it was given, also by others, such as a trainer on its own streams.
    /// Operations do not wait for such work by themselves.
    virtual void synchronize() const {}

    /// Tiles below this size do not repay the fixed cost of an operation.
    [[nodiscard]] virtual std::int64_t least_worthwhile_tile() const { return 0; }

    [[nodiscard]] virtual const Reductions& reductions() const = 0;
    /// The host's, unless the Device has its own.
    [[nodiscard]] virtual const Arithmetic& arithmetic() const;

    /// The arrays may have any alignment and must not overlap.
    virtual void gather(const StridedCopy& copy, const std::byte* from, std::byte* to) const = 0;

    /// Copies `pieces` in any order, or all at once: none may write what another reads or writes. Returns how many
    /// finite numbers were beyond the range of the type that they were cast to.
    virtual std::int64_t gather_all(std::span<const Gather> pieces) const;

    /// As `cast_floats`.
    virtual std::int64_t cast(DType from_type, DType to_type, const std::byte* from, std::byte* to,
                              std::int64_t count) const = 0;
};

[[nodiscard]] const Device& cpu_device();

}  // namespace shardwright
