#include "core/engine/partial_results.h"

#include <algorithm>
#include <cmath>

namespace shardwright {
namespace {

void merge_into(LoneNonFinite& total, const LoneNonFinite& part) {
    total.nans += part.nans;
    total.infinities += part.infinities;
    total.first = std::min(total.first, part.first);
}

}  // namespace

Bins Bins::covering(Wide min, Wide max, bool are_integers) {
    if (min == max) return {min, 0, {0}};
    Wide width = std::ldexp(Wide{1}, std::ilogb((max - min) / max_count));
    if (are_integers) width = std::max<Wide>(width, 1);
    const auto last_bin = [&] { return std::floor(max / width) - std::floor(min / width); };
    while (last_bin() >= max_count) width *= 2;
    return {std::floor(min / width) * width, width,
            std::vector<std::int64_t>(static_cast<std::size_t>(last_bin()) + 1)};
}

void Bins::add(const Bins& finer) {
    const bool is_alike = start == finer.start && width == finer.width;
    for (std::size_t i = 0; i < finer.counts.size(); ++i) {
        if (finer.counts[i] == 0) continue;
        const Wide border = finer.start + static_cast<Wide>(i) * finer.width;
        counts[is_alike ? i : static_cast<std::size_t>(std::floor(border / width) - start / width)] += finer.counts[i];
    }
}

void Summary::merge(const Summary& other) {
    const auto ours = static_cast<Wide>(finite());
    const auto theirs = static_cast<Wide>(other.finite());
    count += other.count;
    zeros += other.zeros;
    subnormals += other.subnormals;
    nans += other.nans;
    infinities += other.infinities;
    is_of_integers = is_of_integers || other.is_of_integers;
    if (theirs == 0) return;

    const Wide shift = other.mean - mean;
    const Wide share = theirs / (ours + theirs);
    mean += shift * share;
    spread += other.spread + shift * shift * ours * share;
    if (other.min < min || other.max > max) {
        min = std::min(min, other.min);
        max = std::max(max, other.max);
        Bins wider = Bins::covering(min, max, is_of_integers);
        wider.add(bins);
        bins = std::move(wider);
    }
    bins.add(other.bins);
}

void Difference::merge(const Difference& other) {
    differing += other.differing;
    first = std::min(first, other.first);
    max_gap = std::max(max_gap, other.max_gap);
    gap_squares += other.gap_squares;
    non_finite_gap += other.non_finite_gap;
    left_squares += other.left_squares;
    right_squares += other.right_squares;
    merge_into(left, other.left);
    merge_into(right, other.right);
    both_non_finite += other.both_non_finite;
}

}  // namespace shardwright
