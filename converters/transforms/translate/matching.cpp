#include "converters/transforms/translate/matching.h"

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::recipes {
namespace {

using Keys = std::span<const std::string_view>;

std::string dotted(Keys keys, std::string_view before, std::string_view after) {
    std::string text;
    for (const std::string_view key : keys) text.append(before).append(key).append(after);
    return text;
}

std::optional<RuleMatch> match_at(const Recipe& recipe, Side side, Keys keys, std::size_t start, bool is_state,
                                  const std::function<bool(RuleMatch&)>& accept) {
    for (const Rule& rule : *recipe.rules) {
        const std::vector<NamePattern>& names = side == Side::native ? rule.native : rule.hf;
        for (std::size_t i = 0; i < names.size(); ++i) {
            const std::size_t end = start + names[i].key_count();
            // State has at most its own name after the parameter's.
            const bool has_its_length = end == keys.size() || (is_state && end + 1 == keys.size());
            if (rule.is_open_ended ? end >= keys.size() : !has_its_length) continue;
            std::optional<Indices> indices = names[i].match(keys.subspan(start));
            if (!indices) continue;
            RuleMatch found{&rule, i, std::move(*indices), "", dotted(keys.subspan(end), ".", ""), "", is_state};
            (is_state ? found.prefix : found.wrapper) = dotted(keys.first(start), "", ".");
            if (!accept || accept(found)) return found;
        }
    }
    return std::nullopt;
}

/// How often each name occurs among the weights, with all layers and experts taken for the first. With the optimizer's
/// state alone, that tells the family.
std::map<std::string, std::size_t> kinds_of_weights(const Checkpoint& checkpoint) {
    std::map<std::string, std::size_t> kinds;
    const auto add = [&](const Tensor& tensor) {
        std::vector<std::string_view> keys = split(tensor.name, '.');
        std::ranges::replace_if(keys, [](std::string_view key) { return parse_integer(key).has_value(); }, "0");
        ++kinds[dotted(keys, ".", "").erase(0, 1)];
    };
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor.name) == Role::model) add(tensor);
    }
    if (!kinds.empty()) return kinds;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (!needs_no_rule(tensor)) add(tensor);
    }
    return kinds;
}

}  // namespace

bool is_wrappers_key(std::string_view key) {
    return key == "_orig_mod" || key == "_checkpoint_wrapped_module" || key == "_fsdp_wrapped_module";
}

bool is_usual_root(std::string_view key) {
    constexpr auto roots = std::to_array<std::string_view>(
        {"module", "model", "state", "state_dict", "model_state_dict", "model_state", "app", "items"});
    return std::ranges::count(roots, key) > 0;
}

std::optional<RuleMatch> match(const Recipe& recipe, Side side, const std::string& name,
                               const std::function<bool(RuleMatch&)>& accept) {
    std::vector<std::string_view> keys = split(name, '.');
    std::erase_if(keys, is_wrappers_key);
    const bool is_state = role_of(name) == Role::optimizer;
    for (std::size_t start = 0; start < keys.size(); ++start) {
        if (auto found = match_at(recipe, side, keys, start, is_state, accept)) return found;
        if (!is_state && !is_usual_root(keys[start])) break;
    }
    if (side != Side::native || is_state) return std::nullopt;
    for (const auto& [prefix, suffix] : recipe.other_affixes) {
        if (!name.starts_with(prefix) || !std::string_view(name).substr(prefix.size()).ends_with(suffix)) continue;
        const std::string usual = recipe.affixes.prefix +
                                  name.substr(prefix.size(), name.size() - prefix.size() - suffix.size()) +
                                  recipe.affixes.suffix;
        if (auto found = match_at(recipe, side, split(usual, '.'), 0, false, accept)) return found;
    }
    return std::nullopt;
}

bool is_dropped(const Recipe& recipe, const std::string& name) {
    return std::ranges::any_of(recipe.dropped, [&](const std::string& glob) { return glob_matches(glob, name); });
}

bool needs_no_rule(const Tensor& tensor) {
    const Role role = role_of(tensor.name);
    return role == Role::bookkeeping || (role == Role::optimizer && volume(tensor.shape) <= 1);
}

Fit best_fit(const Checkpoint& checkpoint, std::span<const Recipe> candidates, Side side) {
    const std::map<std::string, std::size_t> kinds = kinds_of_weights(checkpoint);
    Fit best;
    for (const Recipe& recipe : candidates) {
        Fit fit{&recipe};
        for (const auto& [name, count] : kinds) {
            if (match(recipe, side, name)) {
                fit.taken += count;
            } else if (!is_dropped(recipe, name)) {
                fit.untaken += count;
            }
        }
        if (best.recipe == nullptr || fit.taken > best.taken) best = fit;
        if (best.untaken == 0) break;
    }
    return best;
}

}  // namespace shardwright::recipes
