#pragma once

#include <functional>

#include "tests/support/checkpoints.h"

/// Tensors whose numbers a test can reason about.
namespace shardwright::test {

template <typename Number>
[[nodiscard]] Array array_of(std::string name, DType dtype, Dims shape, const std::vector<Number>& values) {
    return {std::move(name),
            dtype,
            std::move(shape),
            {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Number)}};
}

struct Matrix {
    std::int64_t rows;
    std::int64_t columns;
    std::vector<float> values;

    [[nodiscard]] static Matrix of(std::int64_t rows, std::int64_t columns,
                                   const std::function<float(std::int64_t row, std::int64_t column)>& value);
    /// Between -1 and 1.
    [[nodiscard]] static Matrix random(std::uint64_t seed, std::int64_t rows, std::int64_t columns);

    [[nodiscard]] float& at(std::int64_t row, std::int64_t column) { return values[row * columns + column]; }
    [[nodiscard]] float at(std::int64_t row, std::int64_t column) const { return values[row * columns + column]; }

    /// Row r of the result is row `source(r)` of this.
    [[nodiscard]] Matrix with_rows(const std::function<std::int64_t(std::int64_t)>& source) const;
    [[nodiscard]] Matrix mapped(const std::function<float(float)>& function) const;

    /// As float32, or rounded to bfloat16.
    [[nodiscard]] Array array(std::string name = "w", DType dtype = DType::float32) const;
};

[[nodiscard]] float rounded_to_bfloat16(float number);

/// `array` cut into `count` equal shards along `axis`. Rank r holds shard r, in a file called "rank<r>".
[[nodiscard]] Tensor sharded(const Array& array, std::size_t axis, int count);

}  // namespace shardwright::test
