#include "core/training/sharded_tensor.h"

#include "core/base/checked.h"

namespace shardwright::training {

void TensorView::require_elements(std::int64_t count) const {
    if (checked_byte_count(shape, 1) == count) return;
    throw Error(ErrorKind::usage, "{} elements cannot have the shape {}", count, format_shape(shape));
}

ShardedTensor ShardedTensor::from_rank_offsets(TensorView local, const std::vector<RankOffset>& offsets,
                                               ShardOptions options) {
    Dims shape = options.flattened_range ? options.flattened_range->shape : local.shape;
    shape.insert(shape.begin(), options.prepended_axes, 1);
    Dims origin(shape.size(), 0);
    std::vector<bool> is_cut(shape.size());
    for (const auto& [axis, index, count] : offsets) {
        if (axis >= shape.size() || index < 0 || index >= count) {
            throw Error(ErrorKind::usage, "a tensor with {} axes has no part {} of {} along axis {}", shape.size(),
                        index, count, axis);
        }
        if (is_cut[axis]) {
            throw Error(ErrorKind::usage, "axis {} has two rank offsets. Combine them into one index and count.", axis);
        }
        is_cut[axis] = true;
        origin[axis] = checked_multiply(shape[axis], index);
        shape[axis] = checked_multiply(shape[axis], count);
    }
    return {std::move(local), std::move(shape), std::move(origin), std::move(options)};
}

}  // namespace shardwright::training
