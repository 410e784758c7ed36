#include "core/training/retention.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/error.h"

namespace shardwright::training {
namespace {

std::set<std::int64_t> kept_as_best(const BestSteps& best, std::span<const std::int64_t> steps,
                                    const std::function<std::optional<double>(std::int64_t)>& metric_of) {
    std::set<std::int64_t> kept;
    std::vector<std::pair<double, std::int64_t>> ranking;  // Of equals, the newest wins.
    for (const std::int64_t step : steps) {
        if (const std::optional<double> metric = metric_of(step); !metric) {
            kept.insert(step);
        } else if (!std::isnan(*metric)) {
            ranking.emplace_back(best.higher_is_better ? *metric : -*metric, step);
        }
    }
    std::ranges::sort(ranking, std::greater());
    ranking.resize(std::min<std::size_t>(ranking.size(), best.count));
    for (const auto& ranked : ranking) kept.insert(ranked.second);
    return kept;
}

}  // namespace

void Retention::check() const {
    if (last.value_or(1) < 1 || every.value_or(1) < 1 || (best && (best->count < 1 || best->metric.empty()))) {
        throw Error(ErrorKind::usage, "the numbers of a Retention must be at least 1, and `best` must name a metric");
    }
}

std::vector<std::int64_t> Retention::surplus(
    std::span<const std::int64_t> steps, const std::function<std::optional<double>(std::int64_t)>& metric_of) const {
    if (!last || std::ssize(steps) <= *last) return {};
    const std::set<std::int64_t> kept = best ? kept_as_best(*best, steps, metric_of) : std::set<std::int64_t>();
    std::vector<std::int64_t> others;
    for (const std::int64_t step : steps.first(steps.size() - *last)) {
        if (!kept.contains(step) && !(every && step % *every == 0)) others.push_back(step);
    }
    return others;
}

}  // namespace shardwright::training
