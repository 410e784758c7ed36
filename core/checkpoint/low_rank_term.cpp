#include "core/checkpoint/low_rank_term.h"

#include <algorithm>
#include <numeric>

#include "core/base/error.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright {
namespace {

/// The shape of the product, or nothing if the factors do not agree.
std::optional<Dims> shape_of(const LowRank& product) {
    const Dims& first = product.first.shape;
    const Dims& second = product.second.shape;
    if (first.empty() || first.size() != second.size() || first.back() != second.back() || first.back() == 0) return {};
    Dims shape;
    for (std::size_t axis = 0; axis + 1 < first.size(); ++axis) {
        if (first[axis] != second[axis] && first[axis] != 1 && second[axis] != 1) return {};
        shape.push_back(first[axis] == 1 ? second[axis] : first[axis]);
    }
    return shape;
}

}  // namespace

LowRankTerm::LowRankTerm(const Tensor& tensor, const LowRank& product) : scale_(product.scale) {
    const std::optional<Dims> shape = shape_of(product);
    if (shape) region_ = product.origin.empty() ? Box::whole(*shape) : Box{product.origin, *shape};
    if (!shape || !lies_inside(region_, tensor.shape) || (product.origin.empty() && *shape != tensor.shape)) {
        throw Error(ErrorKind::usage, "the product of '{}' ({}) and '{}' ({}) does not fit '{}' ({})",
                    product.first.name, format_shape(product.first.shape), product.second.name,
                    format_shape(product.second.shape), tensor.name, format_shape(tensor.shape));
    }
    std::size_t last = shape->size();
    while (last > 0 && product.first.shape[last - 1] == product.second.shape[last - 1]) --last;
    const bool is_first_right = last > 0 && product.second.shape[last - 1] == 1;

    TensorComposer::AxisMap rank_first(shape->size() + 1);
    std::iota(rank_first.begin(), rank_first.end(), -1);
    rank_first.front() = static_cast<int>(shape->size());
    left_ = cast(is_first_right ? product.second : product.first, DType::float32);
    right_ = cast(permuted(is_first_right ? product.first : product.second, rank_first), DType::float32);
}

bool LowRankTerm::wants_large_tiles() const {
    constexpr std::int64_t usual_operand = 262'144;
    std::int64_t elements = right_.shape.front();
    for (std::size_t axis = region_.axes(); axis > 0 && left_.shape[axis - 1] == 1; --axis) {
        elements *= right_.shape[axis];
    }
    return elements > usual_operand;
}

void LowRankTerm::lower(const Box& tile, UpdateStep& step) const {
    if (const std::optional<Box> part = intersect(tile, region_)) lower_part(*part, tile, step);
}

void LowRankTerm::lower_part(const Box& part, const Box& tile, UpdateStep& step) const {
    Box left = Box::whole(left_.shape);
    Box right = Box::whole(right_.shape);
    const auto narrow = [&](Box& factor, std::size_t own_axis, std::size_t axis) {
        if (factor.shape[own_axis] == 1) return;
        factor.origin[own_axis] = part.origin[axis] - region_.origin[axis];
        factor.shape[own_axis] = part.shape[axis];
    };
    for (std::size_t axis = 0; axis < part.axes(); ++axis) {
        narrow(left, axis, axis);
        narrow(right, axis + 1, axis);
    }

    constexpr std::int64_t small_operand = 4096;
    const std::int64_t budget = std::max({2 * volume(tile.shape), small_operand, left.shape.back()});
    if (std::max(volume(left.shape), volume(right.shape)) > budget) {
        const auto extents = volume(left.shape) > budget ? std::span(left.shape).first(part.axes())
                                                         : std::span(right.shape).last(part.axes());
        const auto axis = static_cast<std::size_t>(std::ranges::max_element(extents) - extents.begin());
        lower_part(chunk(part, axis, 0, 2), tile, step);
        lower_part(chunk(part, axis, 1, 2), tile, step);
        return;
    }
    Box in_tile = part;
    for (std::size_t axis = 0; axis < part.axes(); ++axis) in_tile.origin[axis] -= tile.origin[axis];
    step.changes.emplace_back(LowRankStep{Operand::of(left_, left), right_operand(right), scale_, std::move(in_tile)});
}

Operand LowRankTerm::right_operand(const Box& box) const {
    const std::scoped_lock lock(mutex_);
    Operand operand{box == latest_box_ ? latest_.lock() : nullptr, box.shape};
    if (!operand.program) {
        operand = Operand::of(right_, box);
        latest_ = operand.program;
        latest_box_ = box;
    }
    return operand;
}

}  // namespace shardwright
