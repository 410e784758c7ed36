/// How mismatches are ranked and folded.

#include <fmt/core.h>

#include <cmath>
#include <unordered_map>

#include "core/analysis/diff.h"
#include "core/base/text.h"
#include "core/checkpoint/name_patterns.h"

namespace shardwright {
namespace {

/// A layer that changed this many times as much as its siblings is not folded with them.
constexpr double max_ratio_in_group = 4;

std::pair<int, double> badness(const Comparison& result) {
    if (!std::isfinite(result.max_abs)) return {3, std::isnan(result.max_abs) ? 1 : 0};
    const bool has_other_shape = result.left.shape != result.right.shape;
    if ((result.compared == 0 || has_other_shape) && !result.explanation) return {result.is_of_tensors() ? 2 : 0, 0};
    if (result.compared == 0) return {1, std::sqrt(2.0)};  // As far apart as unrelated numbers.
    return {result.is_of_tensors() ? 1 : 0, result.relative_l2};
}

}  // namespace

bool is_worse(const Comparison& a, const Comparison& b) {
    return badness(a) != badness(b) ? badness(a) > badness(b) : natural_less(a.name, b.name);
}

std::vector<MismatchGroup> fold_mismatches(std::span<const Comparison> mismatches) {
    std::vector<const Comparison*> pointers;
    pointers.reserve(mismatches.size());
    for (const Comparison& result : mismatches) pointers.push_back(&result);
    return fold_mismatches(pointers);
}

std::vector<MismatchGroup> fold_mismatches(std::span<const Comparison* const> mismatches) {
    std::vector<MismatchGroup> groups;
    std::unordered_map<std::string, std::size_t> latest_group;
    for (std::size_t i = 0; i < mismatches.size(); ++i) {
        const Comparison& result = *mismatches[i];
        const auto [latest, is_new] = latest_group.try_emplace(
            fmt::format("{}\n{}\n{}", pattern_of(result.name), result.why(), badness(result).first), groups.size());
        if (is_new ||
            mismatches[groups[latest->second].members.front()]->relative_l2 > max_ratio_in_group * result.relative_l2) {
            latest->second = groups.size();
            groups.emplace_back();
        }
        groups[latest->second].members.push_back(i);
    }
    for (MismatchGroup& group : groups) {
        std::vector<std::string> names;
        names.reserve(group.members.size());
        for (const std::size_t member : group.members) names.push_back(mismatches[member]->name);
        group.label = folded_name(names);
    }
    return groups;
}

}  // namespace shardwright
