#include "core/analysis/odd_shards.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/analysis/scan.h"

namespace shardwright {
namespace {

/// Fewer numbers may all be zero, or all small, by chance.
constexpr std::int64_t least_count_for_zeros = 4;
constexpr std::int64_t least_count_for_norm = 16;
/// The norm of a shard that is mostly padding says little about the rest.
constexpr double least_share_for_norm = 0.5;

/// A norm is far off if it is this many times the median, or that small a part of it,
constexpr double least_factor = 8;
/// and, on a logarithmic scale, this many times as far from it as the median shard is.
constexpr double least_deviations = 6;
/// Two shards cannot show how much shards usually vary.
constexpr double least_factor_of_two = 64;
/// Where every shard has NaNs or infinities, one is odd if their share in it is this many times the least.
constexpr double least_factor_of_non_finite = 8;

bool has_non_finite(const Statistics& numbers) {
    return numbers.non_finite() > 0;
}

bool is_all_zeros(const Statistics& numbers) {
    return numbers.zeros == numbers.count;
}

bool is_all_tiny(const Statistics& numbers) {
    return numbers.zeros + numbers.subnormals == numbers.count;
}

bool has_telling_norm(const Statistics& numbers) {
    return numbers.finite() >= least_count_for_norm && std::isnormal(numbers.norm) && !is_all_tiny(numbers);
}

double non_finite_share(const ShardStatistics& shard) {
    return static_cast<double>(shard.statistics.non_finite()) / static_cast<double>(shard.statistics.count);
}

/// For shards that all have some.
void flag_most_non_finite(std::span<ShardStatistics> shards) {
    double least = 1;
    for (const ShardStatistics& shard : shards) least = std::min(least, non_finite_share(shard));
    for (ShardStatistics& shard : shards) {
        const Statistics& numbers = shard.statistics;
        if (numbers.finite() == 0 && least < 1) {
            shard.oddity = "holds no finite number";
        } else if (numbers.non_finite() >= least_count_for_norm &&
                   non_finite_share(shard) >= least_factor_of_non_finite * least) {
            shard.oddity = fmt::format("holds {:.3g} times as much NaN or infinity as another shard",
                                       non_finite_share(shard) / least);
        }
    }
}

/// Of an even number of values, the lower or the upper of the two in the middle.
double median_of(std::vector<double> values, bool upper = false) {
    const auto middle = values.begin() + (std::ssize(values) - (upper ? 0 : 1)) / 2;
    std::ranges::nth_element(values, middle);
    return *middle;
}

/// Shards may have different sizes, so it is their root mean squares that are compared.
void flag_far_norms(const std::vector<ShardStatistics*>& shards, bool may_be_split) {
    if (shards.size() < 2) return;
    std::vector<double> levels;
    levels.reserve(shards.size());
    for (const ShardStatistics* shard : shards) {
        levels.push_back(std::log(shard->statistics.norm) - std::log(shard->statistics.finite()) / 2);
    }
    const double usual = median_of(levels);
    std::vector<double> distances = levels;
    for (double& distance : distances) distance = std::abs(distance - usual);
    const double limit = shards.size() == 2 ? std::log(least_factor_of_two)
                                            : std::max(std::log(least_factor), least_deviations * median_of(distances));
    // If the shards fall into two halves, nothing tells which is the sound one, so each is held against the other.
    const double upper = median_of(levels, true);
    const bool is_split = upper - usual > limit;
    if (is_split && may_be_split) return;
    const char* others = shards.size() == 2 ? "the other shard's" : "those of the other half of the shards";
    for (std::size_t i = 0; i < shards.size(); ++i) {
        if ((!is_split && distances[i] <= limit) || !shards[i]->oddity.empty()) continue;
        const double reference = is_split && levels[i] <= usual ? upper : usual;
        shards[i]->oddity = fmt::format("has numbers {:.3g} times as large as {}", std::exp(levels[i] - reference),
                                        is_split ? others : "the median shard's");
    }
}

/// An even split has shards of at most two sizes. A flat buffer is cut anywhere, and the moments of a few rows may be
/// of any size, as those of a rare token or of one head's queries are.
bool is_cut_anywhere(std::span<const ShardStatistics> shards) {
    std::set<std::int64_t> counts;
    for (const ShardStatistics& shard : shards) counts.insert(shard.statistics.count);
    return counts.size() > 2;
}

/// The part of `shard` that is not padding, from 0 to 1.
double true_share(const Shard& shard, std::optional<std::int64_t> true_rows) {
    if (is_padding(shard)) return 0;
    if (!true_rows || shard.box.end(0) <= *true_rows) return 1;
    return std::max(0.0,
                    static_cast<double>(*true_rows - shard.box.origin[0]) / static_cast<double>(shard.box.shape[0]));
}

}  // namespace

void flag_odd_shards(std::span<ShardStatistics> shards, const Expectation& expected) {
    const auto all_are = [&](bool (*test)(const Statistics&)) {
        return std::ranges::all_of(shards, test, &ShardStatistics::statistics);
    };
    const bool all_have_non_finite = all_are(has_non_finite);
    const bool all_are_zeros = all_are(is_all_zeros);
    const bool all_are_tiny = all_are(is_all_tiny);

    const bool are_uneven_moments = !expected.is_weight && is_cut_anywhere(shards);

    std::vector<ShardStatistics*> with_norm;
    for (ShardStatistics& shard : shards) {
        const Statistics& numbers = shard.statistics;
        const double share = true_share(shard.shard, expected.true_rows);
        if (has_non_finite(numbers) && !all_have_non_finite) {
            shard.oddity = numbers.nans > 0 ? "holds NaN" : "holds an infinity";
        } else if (numbers.count >= least_count_for_zeros && share > 0 && !are_uneven_moments) {
            if (is_all_tiny(numbers) && !all_are_tiny) shard.oddity = "is all subnormal";
            if (is_all_zeros(numbers) && !all_are_zeros) shard.oddity = "is all zeros";
        }
        if (share >= least_share_for_norm && has_telling_norm(numbers)) with_norm.push_back(&shard);
    }
    if (all_have_non_finite) flag_most_non_finite(shards);
    // The moments of a fused projection are of another scale in its query half than in its value half.
    if (!are_uneven_moments) flag_far_norms(with_norm, !expected.is_weight);
}

}  // namespace shardwright
