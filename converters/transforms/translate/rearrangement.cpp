#include "converters/transforms/translate/rearrangement.h"

#include <re2/re2.h>

#include <algorithm>
#include <numeric>

#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/computed.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/checkpoint/tile_program.h"

namespace shardwright::recipes {
namespace {

using Factors = std::vector<std::string>;

/// Neighbouring axes of a tensor as one. It shows as one shard, in the first file.
class FlattenedSource final : public TensorSource {
public:
    FlattenedSource(Tensor inner, const Dims& shape, std::size_t axis, Dims extents)
        : inner_(std::move(inner)), axis_(axis), extents_(std::move(extents)), strides_(c_strides(extents_)) {
        if (inner_.source->shards().empty()) return;
        shards_.push_back(inner_.source->shards().front());
        shards_.front().box = Box::whole(shape);
    }

    [[nodiscard]] std::span<const Shard> shards() const override { return shards_; }
    [[nodiscard]] std::span<const Shard> replicas() const override { return {}; }
    [[nodiscard]] AccessPattern access_pattern() const override { return inner_.source->access_pattern(); }

    [[nodiscard]] TileProgram lower(const Box& box) const override {
        TileProgram program{inner_.dtype};
        if (volume(box.shape) == 0) return program;
        for (std::int64_t at = box.origin[axis_]; at < box.end(axis_);) {
            const Box run = longest_run(at, box.end(axis_));
            Box place = Box::whole(box.shape);
            place.origin[axis_] = at - box.origin[axis_];
            place.shape[axis_] = volume(run.shape);
            at += volume(run.shape);
            const Box part{with_axes(box.origin, run.origin), with_axes(box.shape, run.shape)};
            program.computed_pieces.push_back({Operand::of(inner_, part), c_strides(place.shape), place});
        }
        return program;
    }

private:
    /// The largest box of the joined axes that starts at the flat index `first` and ends by `end`.
    [[nodiscard]] Box longest_run(std::int64_t first, std::int64_t end) const {
        Box run = Box::whole(extents_);
        for (std::size_t i = 0; i < extents_.size(); ++i) run.origin[i] = first / strides_[i] % extents_[i];
        std::size_t axis = 0;
        for (; first % strides_[axis] != 0 || first + strides_[axis] > end; ++axis) run.shape[axis] = 1;
        run.shape[axis] = std::min(extents_[axis] - run.origin[axis], (end - first) / strides_[axis]);
        return run;
    }

    [[nodiscard]] Dims with_axes(Dims outer, const Dims& joined) const {
        outer.insert(outer.erase(outer.begin() + static_cast<std::ptrdiff_t>(axis_)), joined.begin(), joined.end());
        return outer;
    }

    Tensor inner_;
    std::size_t axis_;
    Dims extents_;
    Dims strides_;
    std::vector<Shard> shards_;
};

/// As `torch.flatten`, for `count` axes from `axis`.
Tensor flattened(const Tensor& tensor, std::size_t axis, std::size_t count) {
    if (count == 1) return tensor;
    Dims shape = tensor.shape;
    const auto first = shape.begin() + static_cast<std::ptrdiff_t>(axis);
    const Dims extents(first, first + static_cast<std::ptrdiff_t>(count));
    *first = volume(extents);
    shape.erase(first + 1, first + static_cast<std::ptrdiff_t>(count));
    return {tensor, tensor.dtype, shape, std::make_shared<FlattenedSource>(tensor, shape, axis, extents), {}};
}

bool is_free(const std::string& factor) {
    return factor.size() == 1 && !parse_integer(factor);
}

/// Empty if `text` is no side of a pattern.
std::vector<Factors> axes_in(std::string_view text) {
    static const RE2 axis(R"(\s*(?:(\w+)|\((\w+(?: \w+)*)\))\s*)");
    std::vector<Factors> axes;
    re2::StringPiece rest(text.data(), text.size());
    for (std::string one, several; RE2::Consume(&rest, axis, &one, &several);) {
        const std::string names = one + several;
        const auto factors = split(names, ' ');
        if (std::ranges::count_if(axes.emplace_back(factors.begin(), factors.end()), is_free) > 1) return {};
    }
    return rest.empty() ? axes : std::vector<Factors>();
}

Factors factors_of(const std::vector<Factors>& axes) {
    Factors all;
    for (const Factors& axis : axes) all.insert(all.end(), axis.begin(), axis.end());
    return all;
}

/// The sizes of `factors`, whose product is `length`.
Dims extents_of(const Factors& factors, std::int64_t length, const Rearrangement::SizeOf& size_of) {
    Dims extents;
    for (const std::string& factor : factors) extents.push_back(is_free(factor) ? 1 : size_of(factor));
    const std::int64_t known = checked_byte_count(extents, 1);
    const auto free = std::ranges::find_if(factors, is_free);
    if (free != factors.end()) extents[free - factors.begin()] = length / known;
    if (length > 0 && volume(extents) == length) return extents;
    throw Error(ErrorKind::usage, "an axis of {} cannot be ({}), whose known sizes come to {}", length,
                join(factors, " "), known);
}

}  // namespace

Rearrangement::Rearrangement(std::string_view pattern) {
    static const RE2 sides(R"(([^.>]*)(\.\.\.)? *->([^.>]*)(\.\.\.)?)");
    std::string from;
    std::string to;
    std::string from_rest;
    std::string to_rest;
    if (RE2::FullMatch(pattern, sides, &from, &from_rest, &to, &to_rest) && from_rest == to_rest) {
        from_ = axes_in(from);
        to_ = axes_in(to);
        takes_further_axes_ = !from_rest.empty();
    }
    Factors factors = factors_of(from_);
    std::ranges::sort(factors);
    if (factors.empty() || std::ranges::adjacent_find(factors) != factors.end() ||
        !std::ranges::is_permutation(factors, factors_of(to_))) {
        throw Error(ErrorKind::usage,
                    "'{}' is not a pattern such as 'h (i 2) -> (2 i) h'. Each name must be once on either side, and "
                    "an axis may have one single letter.",
                    pattern);
    }
}

Rearrangement Rearrangement::inverse() const {
    Rearrangement back = *this;
    std::swap(back.from_, back.to_);
    return back;
}

Tensor Rearrangement::applied_to(const Tensor& tensor, const SizeOf& size_of) const {
    if (tensor.shape.size() < from_.size() || (!takes_further_axes_ && tensor.shape.size() > from_.size())) {
        throw Error(ErrorKind::usage, "its rule rearranges {} axes, but it has the shape {}", from_.size(),
                    format_shape(tensor.shape));
    }
    Tensor result = tensor;
    for (std::size_t axis = from_.size(); axis-- > 0;) {
        result = unflattened(result, axis, extents_of(from_[axis], tensor.shape[axis], size_of));
    }
    const Factors before = factors_of(from_);
    const Factors after = factors_of(to_);
    if (before != after) {
        TensorComposer::AxisMap order(result.shape.size());
        std::iota(order.begin(), order.end(), 0);
        for (std::size_t i = 0; i < after.size(); ++i) {
            order[i] = static_cast<int>(std::ranges::find(before, after[i]) - before.begin());
        }
        result = permuted(result, order);
    }
    for (std::size_t axis = 0; axis < to_.size(); ++axis) result = flattened(result, axis, to_[axis].size());
    return result;
}

}  // namespace shardwright::recipes
