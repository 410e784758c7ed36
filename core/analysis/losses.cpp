#include "core/analysis/losses.h"

#include <fmt/core.h>

#include <array>

#include "core/analysis/statistics.h"
#include "core/base/units.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/tensor/precision.h"

namespace shardwright {
namespace {

/// Most casts to float16 make zeros of a few numbers. One in this many is worth a word.
constexpr std::int64_t notable_underflow = 100;

/// Whether `kind` rests on a cast that may have left the range of a dtype.
bool may_leave_range(const TensorPair& pair, ExplanationKind kind) {
    if (kind == ExplanationKind::scaled) return false;
    if (pair.comparison.compared > 0 && pair.comparison.differing == 0) return false;
    if (pair.left->dtype == pair.right->dtype) return kind == ExplanationKind::cast;
    // Between float32 and bfloat16, only subnormals vanish. That is not worth a pass unless nothing else is left.
    return precision_of(pair.left->dtype).least_normal != precision_of(pair.right->dtype).least_normal ||
           (pair.comparison.compared > 0 && (pair.difference.left_squares == 0 || pair.difference.right_squares == 0));
}

/// Sentences to append, each after a full stop.
std::string losses_of_cast(const Engine& engine, const TensorPair& pair, ExplanationKind kind) {
    const auto [left, right] =
        kind == ExplanationKind::padded ? common_parts(*pair.left, *pair.right) : std::pair(*pair.left, *pair.right);
    const std::vector<TensorStatistics> found = statistics_of(engine, std::array{left, right});
    const bool names_overflows = kind == ExplanationKind::cast && left.dtype != right.dtype;
    std::string text;
    for (const Side side : {Side::left, Side::right}) {
        const Statistics& after = found[side == Side::left ? 0 : 1].statistics;
        const Statistics& before = found[side == Side::left ? 1 : 0].statistics;
        const std::int64_t non_zeros = before.count - before.zeros;
        const std::int64_t vanished = after.zeros - before.zeros;
        if (vanished > 0 && vanished * notable_underflow >= non_zeros) {
            text += fmt::format(". On the {}, {} non-zero numbers have become zeros", name_of(side),
                                vanished == non_zeros ? "all" : fmt::format("{} % of the", 100 * vanished / non_zeros));
        }
        const std::int64_t overflows = after.non_finite() - before.non_finite();
        if (overflows > 0 && !names_overflows) {
            text += fmt::format(". On the {}, that makes {}", name_of(side), counted(overflows, "non-finite value"));
        }
    }
    return text;
}

/// Padding may hold any numbers that a trainer began with, but then it is the lesser part of the tensor.
void disclose_surplus(const Engine& engine, TensorPair& pair, std::size_t axis) {
    Comparison& result = pair.comparison;
    if (!result.explanation) return;
    Explanation& explanation = *result.explanation;
    const Tensor& longer = pair.left->shape[axis] > pair.right->shape[axis] ? *pair.left : *pair.right;
    Box surplus = Box::whole(longer.shape);
    surplus.origin[axis] = std::min(pair.left->shape[axis], pair.right->shape[axis]);
    surplus.shape[axis] -= surplus.origin[axis];
    const TensorStatistics found = statistics_of(engine, std::array{sliced(longer, surplus)}).front();
    const Statistics& numbers = found.statistics;

    if (!found.unreadable.empty()) {
        result.unreadable = found.unreadable;
        result.remark = explanation.text + ", which cannot all be read";
    } else if (numbers.non_finite() > 0) {
        explanation.kind = ExplanationKind::non_finite;
        explanation.text += ", with " + counted(numbers.non_finite(), "non-finite value");
        return;
    } else if (numbers.min < numbers.max && surplus.shape[axis] >= surplus.origin[axis]) {
        result.remark = explanation.text + ", which hold data and are too many for padding";
    } else {
        explanation.text += numbers.zeros == numbers.count ? ", all zeros" : ", not all zeros";
        return;
    }
    result.explanation.reset();
}

}  // namespace

void disclose_losses(const Engine& engine, TensorPair& pair) {
    std::optional<Explanation>& explanation = pair.comparison.explanation;
    if (!explanation) return;
    const ExplanationKind kind = explanation->kind;
    const std::string of_cast = may_leave_range(pair, kind) ? losses_of_cast(engine, pair, kind) : "";
    if (const std::optional<std::size_t> axis = only_differing_axis(pair.left->shape, pair.right->shape)) {
        disclose_surplus(engine, pair, *axis);
    }
    (explanation ? explanation->text : pair.comparison.remark) += of_cast;
}

}  // namespace shardwright
