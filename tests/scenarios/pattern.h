#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/tensor/box.h"

/// Tensors whose elements follow from their name and global index, so that whoever holds a part can check it without
/// trusting any reader. tests/interop/test_library.py has the same formula.
namespace shardwright::test {

/// Never 0, and different for each seed.
[[nodiscard]] inline float pattern_at(std::string_view name, int seed, const Dims& index) {
    constexpr std::array<std::int64_t, 3> steps{1, 1009, 20011};
    std::int64_t sum = std::int64_t{7919} * seed;
    for (const char letter : name) sum = (sum * 31 + letter) % 65521;
    for (std::size_t axis = 0; axis < index.size(); ++axis) sum += index[index.size() - 1 - axis] * steps.at(axis);
    return static_cast<float>(sum % 65521 + 1);
}

/// The global index of the C-order element `number` of `box`.
[[nodiscard]] inline Dims index_in(const Box& box, std::int64_t number) {
    Dims index = box.origin;
    for (std::size_t axis = index.size(); axis-- > 0; number /= box.shape[axis]) {
        index[axis] += number % box.shape[axis];
    }
    return index;
}

}  // namespace shardwright::test
