#include "core/analysis/diff.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "core/analysis/compare_values.h"
#include "core/analysis/explain.h"
#include "core/analysis/key_types.h"
#include "core/analysis/losses.h"
#include "core/analysis/same_content.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/listing.h"

namespace shardwright {
namespace {

/// What one side has under a name: a tensor, a value, or an item that cannot be read.
struct Holding {
    const Tensor* tensor = nullptr;
    Value value = {};
    std::string unreadable = {};

    [[nodiscard]] Compared compared() const {
        return tensor != nullptr ? compared_from(*tensor) : compared_from(value);
    }
};

using Holdings = std::map<std::string, Holding>;

Holdings holdings_of(const Checkpoint& checkpoint, bool tensors_only, std::vector<Damage>& damage) {
    Holdings holdings;
    std::map<std::string, std::size_t> repeats;
    for (const Tensor& tensor : checkpoint.tensors) holdings[tensor.name].tensor = &tensor;
    for (const Item& item : checkpoint.items) {
        if (tensors_only && !item.is_foreign_tensor) continue;
        try {
            for (NamedValue& leaf : values_of(item)) {
                // Keys may hold dots, so the leaves of different items may have one name.
                std::string name = leaf.name;
                while (holdings.contains(name)) name = fmt::format("{}#{}", leaf.name, ++repeats[leaf.name] + 1);
                holdings[name].value = std::move(leaf.value);
            }
        } catch (const Error& error) {
            damage.push_back(Damage::of(error.within(checkpoint.label), {item.name}));
            holdings[item.name].unreadable = damage.back().message;
        }
    }
    return holdings;
}

bool is_undecided(const Comparison& result) {
    if (result.unreadable.empty() || result.differing > 0) return false;
    return !result.is_of_tensors() || result.left.shape == result.right.shape;
}

class Differ {
public:
    Differ(const Engine& engine, const DiffOptions& options)
        : engine_(engine), options_(options), tester_(engine, options.tolerance) {}

    Diff run(const Checkpoint& left, const Checkpoint& right) && {
        Holdings lefts = holdings_of(left, options_.tensors_only, diff_.damage);
        Holdings rights = holdings_of(right, options_.tensors_only, diff_.damage);
        set_aside_unreadable(lefts, rights);
        set_aside_unreadable(rights, lefts);

        // In the order of the left's files.
        const ModelMap map = ModelMap::of(left.tensors);
        for (std::size_t i = 0; i < left.tensors.size(); ++i) {
            const Tensor& tensor = left.tensors[i];
            const auto twin = rights.find(tensor.name);
            if (twin == rights.end() || twin->second.tensor == nullptr) continue;
            pairs_.push_back({.left = &tensor, .right = twin->second.tensor, .mapped = &map.tensors[i]});
            lefts.erase(tensor.name);
            rights.erase(twin);
        }
        compare_other_holdings(lefts, rights);
        for (Comparison& result : compare_key_types(left, right, options_.tensors_only)) {
            announce(result);
            file(std::move(result));
        }
        compare_tensors(engine_, pairs_, options_.tolerance, options_.on_result);
        explain_mismatches();
        for (TensorPair& pair : pairs_) file(std::move(pair.comparison));
        list_strays(lefts, rights);

        std::ranges::sort(diff_.mismatches, is_worse);
        std::ranges::sort(diff_.equal, natural_less, &Comparison::name);
        std::ranges::sort(diff_.undecided, natural_less, &Comparison::name);
        return std::move(diff_);
    }

private:
    void file(Comparison result) {
        (result.is_equal        ? diff_.equal
         : is_undecided(result) ? diff_.undecided
                                : diff_.mismatches)
            .push_back(std::move(result));
    }

    void announce(const Comparison& result) const {
        if (options_.on_result) options_.on_result(result);
    }

    /// What the other side has in the place of an item that cannot be read is not known to be only there.
    void set_aside_unreadable(Holdings& side, Holdings& other) {
        for (auto held = side.begin(); held != side.end();) {
            if (held->second.unreadable.empty()) {
                ++held;
                continue;
            }
            for (auto inside = other.lower_bound(held->first);
                 inside != other.end() && inside->first.starts_with(held->first);) {
                const bool is_in_its_place =
                    inside->first == held->first ||
                    (inside->first[held->first.size()] == '.' && !side.contains(inside->first));
                inside = is_in_its_place ? other.erase(inside) : std::next(inside);
            }
            Comparison result;
            result.name = held->first;
            result.role = role_of(held->first);
            result.unreadable = held->second.unreadable;
            announce(result);
            file(std::move(result));
            held = side.erase(held);
        }
    }

    /// Compares and removes what both sides have, where at least one has a value.
    void compare_other_holdings(Holdings& lefts, Holdings& rights) {
        std::erase_if(lefts, [&](const Holdings::value_type& entry) {
            const auto& [name, left] = entry;
            const auto twin = rights.extract(name);
            if (!twin) return false;
            engine_.progress().throw_if_cancelled();
            const Holding& right = twin.mapped();
            Comparison result;
            if (left.tensor == nullptr && right.tensor == nullptr) {
                result = compare_values(name, left.value, right.value, options_.tolerance);
            } else {
                result.name = name;
                result.role = role_of(name);
                result.left = left.compared();
                result.right = right.compared();
                result.remark = fmt::format("A tensor on one side only: {} → {}", result.left.text, result.right.text);
            }
            announce(result);
            file(std::move(result));
            return true;
        });
    }

    void explain_mismatches() {
        engine_.progress().begin("Explaining");
        std::vector<TensorPair*> open;
        for (TensorPair& pair : pairs_) {
            if (!pair.comparison.is_equal && pair.comparison.unreadable.empty()) open.push_back(&pair);
        }
        explain_swaps(open, std::nullopt);
        for (TensorPair* pair : open) {
            if (pair->comparison.explanation) continue;
            pair->comparison.explanation = explain_by_transform(tester_, *pair);
            disclose_losses(engine_, *pair);
        }
        // Only now, since tensors that are merely cast may equal each other too, as fresh norms do.
        for (const Side rounded : {Side::left, Side::right}) {
            std::vector<TensorPair*> of_two_dtypes;
            std::ranges::copy_if(open, std::back_inserter(of_two_dtypes), [&](const TensorPair* pair) {
                const auto [from, to] = dtypes_of(*pair, rounded);
                return pair->comparison.why().empty() && is_narrowing(from, to);
            });
            explain_swaps(of_two_dtypes, rounded);
        }
        for (TensorPair& pair : pairs_) {
            Comparison& result = pair.comparison;
            if (result.is_equal || is_undecided(result)) continue;
            if (!result.explanation && result.unreadable.empty() && result.remark.empty()) {
                result.explanation = explain_by_place(pair);
            }
            if (!result.explanation && result.remark.empty()) result.remark = remark_on(pair);
            if (!result.why().empty()) announce(result);
        }
    }

    /// That of the `first` side, and that of the other.
    static std::pair<DType, DType> dtypes_of(const TensorPair& pair, Side first) {
        if (first == Side::left) return {pair.left->dtype, pair.right->dtype};
        return {pair.right->dtype, pair.left->dtype};
    }

    /// Tensors are swapped if following whose content each holds leads back to the first. The `rounded` side is cast
    /// to the other's dtype beforehand.
    void explain_swaps(const std::vector<TensorPair*>& pairs, std::optional<Side> rounded) {
        if (pairs.size() < 2) return;
        std::deque<Tensor> casts;
        std::vector<const Tensor*> lefts;
        std::vector<const Tensor*> rights;
        for (const TensorPair* pair : pairs) {
            lefts.push_back(pair->left);
            rights.push_back(pair->right);
            if (!rounded) continue;
            const Tensor*& wider = *rounded == Side::left ? lefts.back() : rights.back();
            wider = &casts.emplace_back(cast(*wider, dtypes_of(*pair, *rounded).second));
        }
        const std::vector<std::optional<std::size_t>> holds = match_by_content(tester_, lefts, rights);
        for (std::size_t i = 0; i < pairs.size(); ++i) {
            std::optional<std::size_t> at = holds[i];
            if (!at) continue;
            const std::string& other = lefts[*at]->name;
            std::size_t ring = 1;
            for (; at && *at != i; at = holds[*at]) ++ring;
            Comparison& result = pairs[i]->comparison;
            const auto [from, to] = dtypes_of(*pairs[i], rounded.value_or(Side::left));
            const std::string how = rounded ? after_cast(from, to) : "";
            if (!at) {
                result.remark = fmt::format("Right equals the left's '{}'{}", other, how);
                continue;
            }
            result.explanation = {
                ExplanationKind::swapped,
                ring == 2 ? fmt::format("Swapped with '{}'{}", other, how)
                          : fmt::format("Swapped among {} tensors: right holds the left's '{}'{}", ring, other, how)};
        }
    }

    static std::vector<const Tensor*> tensors_in(const Holdings& holdings) {
        std::vector<const Tensor*> tensors;
        for (const auto& [name, held] : holdings) {
            if (held.tensor != nullptr) tensors.push_back(held.tensor);
        }
        return tensors;
    }

    static std::vector<std::string> names_in(const Holdings& holdings) {
        std::vector<std::string> names;
        names.reserve(holdings.size());
        for (const auto& [name, held] : holdings) names.push_back(name);
        std::ranges::sort(names, natural_less);
        return names;
    }

    /// Of what only one side has.
    void list_strays(Holdings& lefts, Holdings& rights) {
        const std::vector<const Tensor*> left_tensors = tensors_in(lefts);
        const std::vector<const Tensor*> right_tensors = tensors_in(rights);
        const auto matches = match_by_content(tester_, left_tensors, right_tensors);
        for (std::size_t i = 0; i < matches.size(); ++i) {
            const std::optional<std::size_t> match = matches[i];
            if (!match) continue;
            diff_.renamed.push_back({left_tensors[*match]->name, right_tensors[i]->name});
            lefts.erase(diff_.renamed.back().left);
            rights.erase(diff_.renamed.back().right);
        }
        std::ranges::sort(diff_.renamed, natural_less, &Renamed::left);
        diff_.only_left = names_in(lefts);
        diff_.only_right = names_in(rights);
    }

    const Engine& engine_;
    const DiffOptions& options_;
    HypothesisTester tester_;
    std::vector<TensorPair> pairs_;
    Diff diff_;
};

}  // namespace

std::string_view name_of(Role role) {
    return role == Role::model ? "model" : role == Role::optimizer ? "optimizer" : "bookkeeping";
}

std::string_view name_of(Side side) {
    return side == Side::left ? "left" : "right";
}

std::string_view name_of(ExplanationKind kind) {
    constexpr auto names = std::to_array<std::string_view>({"one-shard", "transposed", "cast", "padded", "scaled",
                                                            "rope-order", "blocks-reordered", "swapped", "non-finite"});
    return names.at(static_cast<std::size_t>(kind));
}

Diff diff(const Engine& engine, const Checkpoint& left, const Checkpoint& right, const DiffOptions& options) {
    return Differ(engine, options).run(left, right);
}

}  // namespace shardwright
