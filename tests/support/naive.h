#pragma once

#include <string>
#include <vector>

#include "core/tensor/box.h"
#include "core/tensor/dtype.h"
#include "tests/support/dice.h"

/// Arrays and boxes handled one element at a time. Tests take their expected values from here, so nothing here may
/// call the geometry of the library.
namespace shardwright::test {

/// The index of every element of `box`, in C order.
[[nodiscard]] std::vector<Dims> indices_in(const Box& box);

[[nodiscard]] bool holds(const Box& box, const Dims& index);

/// A whole tensor in C order.
struct Array {
    std::string name;
    DType dtype;
    Dims shape;
    std::string bytes;

    [[nodiscard]] std::string element(const Dims& index) const;
    /// The elements of `box`, in C order.
    [[nodiscard]] std::string part(const Box& box) const;
};

[[nodiscard]] Array random_array(Dice& dice, std::string name, DType dtype, Dims shape);

/// Up to four axes of 1 to `longest` elements.
[[nodiscard]] Dims random_shape(Dice& dice, std::int64_t longest);

/// A box of at least one element inside `shape`.
[[nodiscard]] Box random_box(Dice& dice, const Dims& shape);

/// Boxes that hold every element of `shape` once, cut unevenly on any axes and listed in any order.
[[nodiscard]] std::vector<Box> random_tiling(Dice& dice, const Dims& shape);

}  // namespace shardwright::test
