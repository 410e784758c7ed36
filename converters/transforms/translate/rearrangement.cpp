#include "converters/transforms/translate/rearrangement.h"

#include <re2/re2.h>

#include <algorithm>
#include <numeric>

#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/computed.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

using Factors = std::vector<std::string>;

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
