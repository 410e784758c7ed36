#include "core/analysis/explain.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/analysis/reordering.h"
#include "core/analysis/scan.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/tensor/index_at.h"
#include "core/tensor/precision.h"

namespace shardwright {
namespace {

using Found = std::optional<Explanation>;

Dims suspect_of(const TensorPair& pair) {
    return pair.comparison.first_index.value_or(Dims(pair.left->shape.size(), 0));
}

/// Rounding often leads from one constant tensor to another.
bool varies(HypothesisTester& tester, const Tensor& tensor, const Dims& index) {
    const Summary there = tester.sample(tensor, index);
    if (there.min < there.max) return true;
    const Summary elsewhere = tester.sample(tensor, middle_of(tensor.shape));
    return elsewhere.min < there.max || there.min < elsewhere.max;
}

std::string non_finite_text(const LoneNonFinite& lone) {
    std::vector<std::string> counts;
    if (lone.nans > 0) counts.push_back(counted(lone.nans, "NaN"));
    if (lone.infinities > 0) counts.push_back(counted(lone.infinities, "infinite value"));
    return join(counts, " and ");
}

Found by_padding(HypothesisTester& tester, const TensorPair& pair) {
    const std::optional<std::size_t> axis = only_differing_axis(pair.left->shape, pair.right->shape);
    if (!axis || pair.comparison.compared == 0) return std::nullopt;
    const auto [left, right] = common_parts(*pair.left, *pair.right);
    std::optional<std::string> proviso;
    if (left.dtype != right.dtype) {
        proviso = tester.equal(left, right, suspect_of(pair));
    } else if (pair.comparison.differing == 0) {
        proviso = pair.comparison.max_abs == 0 ? "" : " within the tolerance";
    }
    if (!proviso) return std::nullopt;
    const std::int64_t surplus = pair.left->shape[*axis] - pair.right->shape[*axis];
    return Explanation{ExplanationKind::padded,
                       fmt::format("Equal in the first {}{}; {} has {} more",
                                   counted(left.shape[*axis], slice_noun(left.shape, *axis)), *proviso,
                                   surplus > 0 ? "left" : "right", std::abs(surplus))};
}

Found by_cast(HypothesisTester& tester, const TensorPair& pair) {
    const Tensor& left = *pair.left;
    const Tensor& right = *pair.right;
    if (left.shape != right.shape || left.dtype == right.dtype || !are_comparable(left.dtype, right.dtype)) {
        return std::nullopt;
    }
    const auto explanation = [](const Tensor& from, const Tensor& to, const LoneNonFinite& overflows) {
        return Explanation{ExplanationKind::cast,
                           fmt::format("Equal after a cast from {} to {}{}", name_of(from.dtype), name_of(to.dtype),
                                       overflows.count() > 0 ? ", which makes " + non_finite_text(overflows) : "")};
    };
    if (pair.comparison.differing == 0) return explanation(left, right, {});
    const Criterion same_numbers{Tolerance{}};
    if (is_narrowing(left.dtype, right.dtype) &&
        tester.agree(cast(left, right.dtype), right, same_numbers, suspect_of(pair))) {
        return explanation(left, right, pair.difference.right);
    }
    if (is_narrowing(right.dtype, left.dtype) &&
        tester.agree(left, cast(right, left.dtype), same_numbers, suspect_of(pair))) {
        return explanation(right, left, pair.difference.left);
    }
    return std::nullopt;
}

/// One side went through a narrower dtype and back.
Found by_rounding(HypothesisTester& tester, const TensorPair& pair) {
    const Tensor& left = *pair.left;
    const Tensor& right = *pair.right;
    if (left.shape != right.shape || left.dtype != right.dtype || pair.comparison.differing < 8) return std::nullopt;
    const Dims suspect = suspect_of(pair);
    for (const DType narrow :
         {DType::bfloat16, DType::float16, DType::float32, DType::float8_e4m3fn, DType::float8_e5m2}) {
        // A small step away from rounded weights also rounds back to them, but moves them less than rounding does.
        const double moved = pair.comparison.relative_l2 / precision_of(narrow).epsilon;
        if (!is_narrowing(left.dtype, narrow) || moved < 0.1) continue;
        for (const auto& [exact, rounded] : {std::pair(&left, &right), std::pair(&right, &left)}) {
            if (!tester.agree(cast(*exact, narrow), *rounded, {Tolerance{}}, suspect)) continue;
            if (!varies(tester, *rounded, suspect)) continue;
            return Explanation{ExplanationKind::cast, fmt::format("Equal after a cast of the {} to {} and back",
                                                                  exact == &left ? "left" : "right", name_of(narrow))};
        }
    }
    return std::nullopt;
}

Found by_transposing(HypothesisTester& tester, const TensorPair& pair) {
    constexpr std::size_t most_axes = 5;
    const Tensor& left = *pair.left;
    const Tensor& right = *pair.right;
    if (left.shape.size() > most_axes || volume(left.shape) == 0 ||
        !std::ranges::is_permutation(left.shape, right.shape)) {
        return std::nullopt;
    }
    const Dims suspect = pair.comparison.first_index.value_or(middle_of(right.shape));
    TensorComposer::AxisMap axes(left.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    while (std::ranges::next_permutation(axes).found) {
        if (!std::ranges::equal(axes, right.shape, {}, [&](int axis) { return left.shape[axis]; })) continue;
        const std::optional<std::string> proviso = tester.equal(permuted(left, axes), right, suspect);
        if (!proviso) continue;
        const std::string how =
            axes.size() == 2 ? "" : fmt::format(": right is left.permute({})", fmt::join(axes, ", "));
        return Explanation{ExplanationKind::transposed, "Transposed" + *proviso + how};
    }
    return std::nullopt;
}

/// The shortest decimal that is as near to `factor` as rounding lets it be known.
std::string factor_text(double factor, double epsilon) {
    constexpr int most_digits = 7;
    for (int digits = 1; digits < most_digits; ++digits) {
        const double unit = std::pow(10, std::floor(std::log10(std::abs(factor))) + 1 - digits);
        const double rounded = std::round(factor / unit) * unit;
        if (std::abs(rounded / factor - 1) <= std::min(epsilon / 8, 0.01)) return fmt::format("{:.7g}", rounded);
    }
    return fmt::format("{:.7g}", factor);
}

/// Whether the numbers spread so far that agreeing within `rounding` means something. Numbers of a few least steps
/// agree with any others, and for numbers that are all alike, a factor cannot be told from an added constant.
bool can_show_factor(HypothesisTester& tester, const Tensor& tensor, const Dims& index, double factor,
                     const Tolerance& rounding) {
    constexpr double least_steps = 8;
    const Summary there = tester.sample(tensor, index);
    const Summary elsewhere = tester.sample(tensor, middle_of(tensor.shape));
    const Wide min = std::min(there.min, elsewhere.min);
    const Wide max = std::max(there.max, elsewhere.max);
    return std::abs(factor) * (max - min) > least_steps * rounding.absolute &&
           std::abs(factor - 1) * (max - min) > rounding.relative * std::abs(factor * (max + min));
}

Found by_scaling(HypothesisTester& tester, const TensorPair& pair) {
    const Tensor& left = *pair.left;
    const Tensor& right = *pair.right;
    const Difference& found = pair.difference;
    if (left.shape != right.shape || found.differing < 4 || found.non_finite_gap != 0) return std::nullopt;

    // The squares of the gap tell the sign of the dot product of the two sides.
    const bool is_negated = found.gap_squares > found.left_squares + found.right_squares;
    const auto factor =
        static_cast<double>(std::sqrt(found.right_squares / found.left_squares)) * (is_negated ? -1 : 1);
    const Precision of_left = precision_of(left.dtype);
    const Precision of_right = precision_of(right.dtype);
    const double epsilon = std::max(of_left.epsilon, of_right.epsilon);
    // Every tensor that moved by a rounding step or two would pass the check below with a factor that near to 1.
    if (!std::isnormal(factor) || epsilon == 0 || std::abs(factor - 1) < 2 * epsilon) return std::nullopt;

    // Rounding moves each product by half a step, and the factor by as much. A factor from float64 sums of many
    // squares is less exact than float64 itself.
    const Tolerance rounding{of_right.least_step() + std::abs(factor) * of_left.least_step(),
                             std::max(1.1 * epsilon, 1e-14)};
    const Dims suspect = suspect_of(pair);
    if (!can_show_factor(tester, left, suspect, factor, rounding)) return std::nullopt;
    if (!tester.agree(left, right, {rounding, factor}, suspect)) return std::nullopt;
    return Explanation{ExplanationKind::scaled,
                       fmt::format("Scaled: right is left × {}, up to rounding", factor_text(factor, epsilon))};
}

/// The first of the differing shards of `side`, if `are_alike` says that they all are and that some other is not.
template <typename Alike>
const Shard* sole_holder(const TensorPair& pair, Side side, const Alike& are_alike) {
    const Shard* holder = nullptr;
    for (const DifferingShard& found : pair.comparison.shards) {
        if (found.side != side) continue;
        if (holder == nullptr) holder = &found.shard;
        if (!are_alike(*holder, found.shard)) return nullptr;
    }
    if (holder == nullptr) return nullptr;
    const auto is_another = [&](const Shard& shard) {
        return volume(shard.box.shape) > 0 && !is_padding(shard) && !are_alike(*holder, shard);
    };
    return std::ranges::any_of((side == Side::left ? pair.left : pair.right)->source->shards(), is_another) ? holder
                                                                                                            : nullptr;
}

/// "right (rank 5, __5_0.distcp)", for each side whose differences have a sole holder. Empty if neither's have.
template <typename Alike>
std::string holders_text(const TensorPair& pair, const Alike& are_alike) {
    const Shard* left = sole_holder(pair, Side::left, are_alike);
    const Shard* right = sole_holder(pair, Side::right, are_alike);
    if (left != nullptr && right != nullptr && place_of(*left) == place_of(*right)) {
        return fmt::format("each side ({})", place_of(*left));
    }
    std::vector<std::string> holders;
    if (left != nullptr) holders.push_back(fmt::format("the left ({})", place_of(*left)));
    if (right != nullptr) holders.push_back(fmt::format("the right ({})", place_of(*right)));
    return join(holders, " and of ");
}

Found by_non_finite(const TensorPair& pair) {
    const auto clause = [&](const LoneNonFinite& lone, std::string_view side, std::string_view other) {
        return fmt::format("{} holds {} where {} is finite; first at {}", side, non_finite_text(lone), other,
                           format_index(index_at(Box::whole(pair.left->shape), lone.first)));
    };
    std::vector<std::string> clauses;
    if (pair.difference.left.count() > 0) clauses.push_back(clause(pair.difference.left, "Left", "right"));
    if (pair.difference.right.count() > 0) clauses.push_back(clause(pair.difference.right, "Right", "left"));
    if (clauses.empty()) return std::nullopt;
    return Explanation{ExplanationKind::non_finite, join(clauses, ". ")};
}

}  // namespace

std::optional<Explanation> explain_by_transform(HypothesisTester& tester, const TensorPair& pair) {
    for (const auto attempt : {by_padding, by_cast, by_transposing, explain_by_order, by_scaling, by_rounding}) {
        if (Found found = attempt(tester, pair)) return found;
    }
    return std::nullopt;
}

std::optional<Explanation> explain_by_place(const TensorPair& pair) {
    if (pair.left->shape != pair.right->shape) return std::nullopt;
    if (Found found = by_non_finite(pair)) return found;
    const std::string holders = holders_text(pair, are_stored_together);
    if (holders.empty()) return std::nullopt;
    return Explanation{ExplanationKind::one_shard, "All differences lie in one shard of " + holders};
}

std::string remark_on(const TensorPair& pair) {
    const Comparison& result = pair.comparison;
    if (result.left.text != result.right.text && (result.compared == 0 || result.left.shape != result.right.shape)) {
        return result.left.text + " → " + result.right.text;
    }
    if (!result.unreadable.empty()) return "Only a part could be read";
    const Difference& found = pair.difference;
    if (result.max_abs == 0) return "Equal as numbers; zeros differ in sign or NaNs in their bits";
    if (found.right_squares == 0 && found.both_non_finite == 0) return "Right is all zeros";
    if (found.left_squares == 0 && found.both_non_finite == 0) return "Left is all zeros";
    const std::string holders =
        holders_text(pair, [](const Shard& a, const Shard& b) { return a.file == b.file && a.rank == b.rank; });
    if (!holders.empty()) return "All differences lie in one file of " + holders;
    return result.left.dtype != result.right.dtype ? result.left.text + " → " + result.right.text : "";
}

}  // namespace shardwright
