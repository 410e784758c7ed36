#include "core/analysis/hypothesis_tester.h"

#include <algorithm>

#include "core/analysis/compare_tensors.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/checkpoint/cast.h"
#include "core/engine/device.h"
#include "core/tensor/cast.h"

namespace shardwright {
namespace {

constexpr std::int64_t sample_size = 64;

/// Ends a pass at the first difference.
struct Refuted : std::exception {};

}  // namespace

bool HypothesisTester::agree(const Tensor& left, const Tensor& right, const Criterion& criterion, const Dims& suspect) {
    if (volume(left.shape) == 0) return true;
    const auto check = [&](const Box& box, const std::byte* lefts, TileReader& reader, Scratch& marks) {
        const std::int64_t count = volume(box.shape);
        const Difference found =
            engine_.device().reductions().compare({left.dtype, lefts}, {right.dtype, reader.read(right, box).data()},
                                                  count, criterion, marks.take(divide_up(count, 8)).data());
        return found.differing == 0;
    };
    try {
        // One element comes first, since each of a transposed sample's takes a read of its own.
        for (const Box& box : {Box{suspect, Dims(suspect.size(), 1)}, sample_box(left.shape, suspect)}) {
            if (!check(box, read(left, box).data(), second_reader_, marks_)) return false;
            if (box.shape == left.shape) return true;
        }
        const TensorJob job{.tensor = &left, .twin = &right};
        engine_.run("Explaining " + left.name, {&job, 1}, [&](const Tile& tile) {
            if (!check(tile.box, tile.bytes.data(), tile.second_reader, tile.scratch)) throw Refuted();
        });
        return true;
    } catch (const Refuted&) {
        return false;
    } catch (const Error& error) {
        if (error.ends_the_run()) throw;
        return false;
    }
}

std::optional<std::string> HypothesisTester::equal(const Tensor& left, const Tensor& right, const Dims& suspect) {
    if (!are_comparable(left.dtype, right.dtype)) return std::nullopt;
    if (tolerance_ && agree(left, right, {tolerance_}, suspect)) return " within the tolerance";
    if (left.dtype == right.dtype) {
        return !tolerance_ && agree(left, right, {}, suspect) ? std::optional("") : std::nullopt;
    }

    const Criterion same_numbers{Tolerance{}};
    const bool can_round_left = is_narrowing(left.dtype, right.dtype);
    const bool can_round_right = is_narrowing(right.dtype, left.dtype);
    if (can_round_right && agree(left, cast(right, left.dtype), same_numbers, suspect)) {
        return after_cast(right.dtype, left.dtype);
    }
    if (can_round_left ? agree(cast(left, right.dtype), right, same_numbers, suspect)
                       : !can_round_right && agree(left, right, same_numbers, suspect)) {
        return after_cast(left.dtype, right.dtype);
    }
    return std::nullopt;
}

std::span<const std::byte> HypothesisTester::read(const Tensor& tensor, const Box& box) {
    engine_.progress().throw_if_cancelled();
    return first_reader_.read(tensor, box);
}

Summary HypothesisTester::sample(const Tensor& tensor, const Dims& index) {
    const Box box = sample_box(tensor.shape, index);
    return engine_.device().reductions().summarize({tensor.dtype, read(tensor, box).data()}, volume(box.shape));
}

Box sample_box(const Dims& shape, const Dims& index) {
    Box box{index, shape};
    std::int64_t wanted = sample_size;
    for (std::size_t axis = shape.size(); axis-- > 0; wanted /= box.shape[axis]) {
        box.shape[axis] = std::min(wanted, shape[axis]);
        box.origin[axis] = std::min(index[axis], shape[axis] - box.shape[axis]);
    }
    return box;
}

Dims middle_of(const Dims& shape) {
    Dims middle = shape;
    for (std::int64_t& index : middle) index /= 2;
    return middle;
}

std::string after_cast(DType from, DType to) {
    return fmt::format(", after a cast from {} to {}", name_of(from), name_of(to));
}

bool is_narrowing(DType from, DType to) {
    return from != to && kind_of(from) == NumberKind::floating && is_cast_target(to) && width_of(to) <= width_of(from);
}

}  // namespace shardwright
