#pragma once

#include <cstring>

#include "core/checkpoint/cast.h"
#include "tests/support/checkpoints.h"

/// Tensors of float32 numbers, to compute expected values with.
namespace shardwright::test {

struct Floats {
    Dims shape;
    std::vector<float> values;

    /// Along an axis of extent 1, any index will do.
    [[nodiscard]] float at(const Dims& index) const {
        std::int64_t offset = 0;
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            offset = offset * shape[axis] + index[axis] % shape[axis];
        }
        return values.at(static_cast<std::size_t>(offset));
    }

    [[nodiscard]] Array named(std::string name) const {
        return {
            std::move(name), DType::float32, shape, {reinterpret_cast<const char*>(values.data()), 4 * values.size()}};
    }
};

/// Eighths from -1 to 1, whose sums and products are exact in any order.
[[nodiscard]] inline Floats random_floats(Dice& dice, const Dims& shape) {
    Floats floats{shape, std::vector<float>(indices_in(Box::whole(shape)).size())};
    for (float& value : floats.values) value = static_cast<float>(dice.between(-8, 8)) / 8;
    return floats;
}

[[nodiscard]] inline std::vector<float> floats_in(std::span<const std::byte> bytes) {
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
}

[[nodiscard]] inline Floats floats_of(const Tensor& tensor) {
    const std::string bytes = bytes_of(cast(tensor, DType::float32));
    return {tensor.shape, floats_in(std::as_bytes(std::span(bytes)))};
}

/// `formula` at every index of `box`, in C order.
[[nodiscard]] std::vector<float> tabulated(const Box& box, const auto& formula) {
    std::vector<float> values;
    for (const Dims& index : indices_in(box)) {
        values.push_back(formula(index));  // NOLINT(performance-inefficient-vector-operation)
    }
    return values;
}

}  // namespace shardwright::test
