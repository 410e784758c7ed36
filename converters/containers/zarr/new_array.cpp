#include "converters/containers/zarr/new_array.h"

#include <fmt/format.h>

#include <algorithm>

#include "converters/containers/numpy.h"
#include "core/base/checked.h"

namespace shardwright::zarr {
namespace {

std::string dtype_text(DType dtype) {
    if (!numpy::has_dtype(dtype)) return std::string(name_of(dtype));
    // NumPy's letter for a kind is the first of torch's name.
    return fmt::format("{}{}{}", width_of(dtype) == 1 ? '|' : '<', name_of(dtype).front(), width_of(dtype));
}

/// `extent` over at least `parts`, and exactly over a few more if that is possible.
std::int64_t part_of(std::int64_t extent, std::int64_t parts) {
    for (std::int64_t count = parts; count <= 4 * parts; ++count) {
        if (extent % count == 0) return extent / count;
    }
    return std::max<std::int64_t>(extent / parts, 1);
}

}  // namespace

bool has_dtype(DType dtype) {
    return dtype != DType::complex32 && kind_of(dtype) != NumberKind::packed;
}

std::string version_2_text(DType dtype, const Dims& shape, const Dims& chunk_shape) {
    return fmt::format(R"({{"chunks":[{}],"compressor":null,"dimension_separator":".","dtype":"{}","fill_value":null,)"
                       R"("filters":null,"order":"C","shape":[{}],"zarr_format":2}})",
                       fmt::join(chunk_shape, ","), dtype_text(dtype), fmt::join(shape, ","));
}

std::string version_2_key(const Dims& cell) {
    return cell.empty() ? "0" : fmt::to_string(fmt::join(cell, "."));
}

Dims chunk_shape_for(const Dims& shape, const Dims& shard_shape, std::int64_t max_elements) {
    Dims chunk(shape.size(), 1);
    if (volume(shape) == 0) return chunk;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        const bool may_pad = volume(chunk) == 1;
        std::int64_t parts = divide_up(shape[axis], shard_shape[axis]);
        while (!may_pad && shape[axis] % parts != 0) --parts;
        chunk[axis] = divide_up(shape[axis], parts);
    }
    for (std::size_t axis = 0; axis < shape.size() && volume(chunk) > max_elements; ++axis) {
        chunk[axis] = part_of(chunk[axis], divide_up(volume(chunk), max_elements));
    }
    return chunk;
}

}  // namespace shardwright::zarr
