#include "core/analysis/same_content.h"

#include <algorithm>
#include <map>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

/// How many of the tensors whose samples agree are read in full, for one tensor.
constexpr std::size_t max_attempts = 8;

/// What equal tensors share.
struct Look {
    DType dtype;
    Dims shape;
    std::string sample;
    std::string last_key;  ///< Only if the sample is constant.

    auto operator<=>(const Look&) const = default;
};

/// Nothing for a tensor that is empty or cannot be read.
std::optional<Look> look_of(Prover& prover, const Tensor& tensor) {
    if (volume(tensor.shape) == 0) return std::nullopt;
    Look look{tensor.dtype, tensor.shape, {}, {}};
    const auto width = static_cast<std::size_t>(width_of(tensor.dtype));
    // The start comes first because a compressed shard is read from there.
    for (const Dims& index : {Dims(tensor.shape.size(), 0), middle_of(tensor.shape)}) {
        try {
            const std::span<const std::byte> bytes = prover.read(tensor, sample_box(tensor.shape, index));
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

/// Greater for names that are more alike: first by their numbers, then by how much they end and start alike.
std::pair<bool, std::ptrdiff_t> likeness(const std::string& a, const std::string& b) {
    const auto start = std::ranges::mismatch(a, b).in1 - a.begin();
    const auto end = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
    return {numbers_in(a) == numbers_in(b), start + end};
}

}  // namespace

std::vector<std::optional<std::size_t>> match_by_content(Prover& prover, std::span<const Tensor* const> lefts,
                                                         std::span<const Tensor* const> rights) {
    std::vector<std::optional<std::size_t>> matches(rights.size());
    if (lefts.empty() || rights.empty()) return matches;
    std::map<Look, std::vector<std::size_t>> unmatched;
    for (std::size_t i = 0; i < lefts.size(); ++i) {
        if (std::optional<Look> look = look_of(prover, *lefts[i])) unmatched[std::move(*look)].push_back(i);
    }
    for (std::size_t i = 0; i < rights.size(); ++i) {
        const Tensor& right = *rights[i];
        const std::optional<Look> look = look_of(prover, right);
        const auto alike = look ? unmatched.find(*look) : unmatched.end();
        if (alike == unmatched.end()) continue;

        std::vector<std::pair<std::pair<bool, std::ptrdiff_t>, std::size_t>> ranked;
        for (const std::size_t left : alike->second) {
            if (lefts[left]->name != right.name) ranked.emplace_back(likeness(lefts[left]->name, right.name), left);
        }
        std::ranges::stable_sort(ranked, std::greater{}, [](const auto& candidate) { return candidate.first; });
        ranked.resize(std::min(ranked.size(), max_attempts));
        for (const auto& [rank, left] : ranked) {
            if (!prover.agree(*lefts[left], right, {}, middle_of(right.shape))) continue;
            matches[i] = left;
            std::erase(alike->second, left);
            break;
        }
    }
    return matches;
}

}  // namespace shardwright
