#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/tensor/box.h"

namespace shardwright {

/// A slice of a tensor that can be drawn: one axis runs down, one across, and each other one is held at an index.
/// A vector is one row, and a scalar one cell.
///
/// An *area* is a box of two axes, rows and columns, which are numbered as in the tensor.
struct Plane {
    Box box;
    std::optional<std::size_t> down = std::nullopt;
    std::optional<std::size_t> across = std::nullopt;

    /// The two longest axes, at index 0 of the others.
    [[nodiscard]] static Plane of(const Dims& shape);
    /// Reads a slice such as "[17, :, :]". Throws if more than two axes remain.
    [[nodiscard]] static Plane parse(std::string_view text, const Dims& shape);

    /// "[17, :, 0:64]", which `parse` reads back.
    [[nodiscard]] std::string text(const Dims& shape) const;

    [[nodiscard]] Box area() const { return area_of(box); }
    /// The rows and columns of `part`, a box of the tensor.
    [[nodiscard]] Box area_of(const Box& part) const;
    /// The box of the tensor that `area` stands for.
    [[nodiscard]] Box box_of(const Box& area) const;
    /// The part of the plane that lies in a tensor of `shape`, if there is one.
    [[nodiscard]] std::optional<Plane> within(const Dims& shape) const;

    bool operator==(const Plane&) const = default;
};

}  // namespace shardwright
