#pragma once

#include "converters/transforms/translate/recipe.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::recipes {

/// Which of a recipe's two sets of names is meant.
enum class Side : std::uint8_t { native, hf };

/// The rule that takes a name.
struct RuleMatch {
    const Rule* rule = nullptr;
    /// Which of the rule's names on that side.
    std::size_t which = 0;
    Indices indices = {};
    /// What stands before a parameter's name in the name of its optimizer state, with the dot. Otherwise empty.
    std::string prefix = {};
    /// What stands after the rule's name, with the dot: the name of the state, or the rest of an open-ended one.
    std::string suffix = {};
    /// What a wrapper put before a parameter's name, such as "module.".
    std::string wrapper = {};
    bool is_state = false;
};

/// Whether `key` is one that torch.compile, FSDP or activation checkpointing puts into names, at any depth.
[[nodiscard]] bool is_wrappers_key(std::string_view key);

/// Whether `key` is one that training loops keep their model under. Any other may mean another model, such as an
/// average or a vision tower.
[[nodiscard]] bool is_usual_root(std::string_view key);

/// The first match that `accept` takes, which may also change it.
[[nodiscard]] std::optional<RuleMatch> match(const Recipe& recipe, Side side, const std::string& name,
                                             const std::function<bool(RuleMatch&)>& accept = {});

[[nodiscard]] bool is_dropped(const Recipe& recipe, const std::string& name);

/// Whether `tensor` goes through a recipe unchanged if no rule takes it, as a step counter or RNG state does.
[[nodiscard]] bool needs_no_rule(const Tensor& tensor);

/// How well a recipe suits a checkpoint's weights.
struct Fit {
    const Recipe* recipe = nullptr;
    std::size_t taken = 0;
    std::size_t untaken = 0;
};

/// The first of `candidates` among those that take the most weights. They must not be empty.
[[nodiscard]] Fit best_fit(const Checkpoint& checkpoint, std::span<const Recipe> candidates, Side side);

}  // namespace shardwright::recipes
