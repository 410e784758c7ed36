#include "tests/support/matrices.h"

#include <bit>
#include <cmath>

#include "core/checkpoint/stored_tensor.h"

namespace shardwright::test {

Matrix Matrix::of(std::int64_t rows, std::int64_t columns,
                  const std::function<float(std::int64_t, std::int64_t)>& value) {
    Matrix matrix{rows, columns, std::vector<float>(rows * columns)};
    for (std::int64_t i = 0; i < rows * columns; ++i) matrix.values[i] = value(i / columns, i % columns);
    return matrix;
}

Matrix Matrix::random(std::uint64_t seed, std::int64_t rows, std::int64_t columns) {
    Dice dice(seed);
    return of(rows, columns,
              [&](auto, auto) { return static_cast<float>(dice.between(-9'999'999, 9'999'999)) / 1e7F; });
}

Matrix Matrix::with_rows(const std::function<std::int64_t(std::int64_t)>& source) const {
    return of(rows, columns, [&](auto row, auto column) { return at(source(row), column); });
}

Matrix Matrix::mapped(const std::function<float(float)>& function) const {
    return of(rows, columns, [&](auto row, auto column) { return function(at(row, column)); });
}

Array Matrix::array(std::string name, DType dtype) const {
    if (dtype == DType::float32) return array_of(std::move(name), dtype, {rows, columns}, values);
    std::vector<std::uint16_t> halves;
    halves.reserve(values.size());
    for (const float value : values) {
        halves.push_back(static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(rounded_to_bfloat16(value)) >> 16));
    }
    return array_of(std::move(name), DType::bfloat16, {rows, columns}, halves);
}

float rounded_to_bfloat16(float number) {
    int exponent = 0;
    const float fraction = std::frexp(number, &exponent);
    return std::ldexp(std::nearbyint(fraction * 256) / 256, exponent);
}

Tensor sharded(const Array& array, std::size_t axis, int count) {
    std::vector<Shard> shards;
    for (int rank = 0; rank < count; ++rank) {
        Box box{Dims(array.shape.size(), 0), array.shape};
        box.shape[axis] /= count;
        box.origin[axis] = rank * box.shape[axis];
        const std::string name = "rank" + std::to_string(rank);
        const SharedSource file = memory_source(array.part(box), name, name);
        shards.push_back({box, file, rank, 0, file->size()});
    }
    Tensor tensor = tensor_of(array);
    tensor.source = std::make_shared<StoredTensor>(array.dtype, array.shape, std::move(shards), locate_bare_shard);
    return tensor;
}

}  // namespace shardwright::test
