#include "core/analysis/same_content.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

/// How many of the tensors whose samples agree are read in full, for one tensor.
constexpr std::size_t max_attempts = 8;
/// How many names those are chosen from. Every parameter may have a step counter, and all of them agree.
constexpr std::size_t max_candidates = 256;

/// What equal tensors share.
struct Look {
    DType dtype;
    Dims shape;
    std::string sample;
    std::string last_key;  ///< Only if the sample is constant.

    auto operator<=>(const Look&) const = default;
};

/// Nothing for a tensor that is empty or cannot be read.
std::optional<Look> look_of(HypothesisTester& tester, const Tensor& tensor) {
    if (volume(tensor.shape) == 0) return std::nullopt;
    Look look{tensor.dtype, tensor.shape, {}, {}};
    const auto width = static_cast<std::size_t>(width_of(tensor.dtype));
    // The start comes first because a compressed shard is read from there.
    for (const Dims& index : {Dims(tensor.shape.size(), 0), middle_of(tensor.shape)}) {
        try {
            const std::span<const std::byte> bytes = tester.read(tensor, sample_box(tensor.shape, index));
            look.sample.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
        } catch (const Error& error) {
            if (error.ends_the_run()) throw;
            return std::nullopt;
        }
        if (!look.sample.starts_with(std::string_view(look.sample).substr(width))) return look;
    }
    look.last_key = split(tensor.name, '.').back();
    return look;
}

std::string numbers_in(std::string name) {
    std::erase_if(name, [](char c) { return c < '0' || c > '9'; });
    return name;
}

/// Positions among the lefts, by the numbers in their names.
using Group = std::multimap<std::string, std::size_t>;

/// How many characters two names start and end alike with.
std::ptrdiff_t likeness(const std::string& a, const std::string& b) {
    const auto start = std::ranges::mismatch(a, b).in1 - a.begin();
    return start + (std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
}

/// The members whose names are most like `name` without being it: first by their numbers, then by `likeness`.
std::vector<Group::const_iterator> likeliest(const Group& group, std::span<const Tensor* const> lefts,
                                             const std::string& name) {
    const std::string numbers = numbers_in(name);
    std::vector<std::pair<std::tuple<bool, std::ptrdiff_t, std::size_t>, Group::const_iterator>> ranked;
    auto member = group.lower_bound(numbers);
    for (std::size_t seen = 0; seen < std::min(group.size(), max_candidates); ++seen, ++member) {
        if (member == group.end()) member = group.begin();
        const std::string& other = lefts[member->second]->name;
        if (other == name) continue;
        ranked.push_back({{member->first != numbers, -likeness(other, name), member->second}, member});
    }
    std::ranges::sort(ranked, {}, [](const auto& candidate) { return candidate.first; });
    std::vector<Group::const_iterator> best(std::min(ranked.size(), max_attempts));
    for (std::size_t i = 0; i < best.size(); ++i) best[i] = ranked[i].second;
    return best;
}

}  // namespace

std::vector<std::optional<std::size_t>> match_by_content(HypothesisTester& tester, std::span<const Tensor* const> lefts,
                                                         std::span<const Tensor* const> rights) {
    std::vector<std::optional<std::size_t>> matches(rights.size());
    if (lefts.empty() || rights.empty()) return matches;
    std::map<Look, Group> unmatched;
    for (std::size_t i = 0; i < lefts.size(); ++i) {
        std::optional<Look> look = look_of(tester, *lefts[i]);
        if (look) unmatched[std::move(*look)].emplace(numbers_in(lefts[i]->name), i);
    }
    for (std::size_t i = 0; i < rights.size(); ++i) {
        const Tensor& right = *rights[i];
        const std::optional<Look> look = look_of(tester, right);
        const auto alike = look ? unmatched.find(*look) : unmatched.end();
        if (alike == unmatched.end()) continue;
        for (const auto member : likeliest(alike->second, lefts, right.name)) {
            if (!tester.agree(*lefts[member->second], right, {}, middle_of(right.shape))) continue;
            matches[i] = member->second;
            alike->second.erase(member);
            break;
        }
    }
    return matches;
}

}  // namespace shardwright
