#pragma once

#include "converters/transforms/translate/recipe.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::recipes {

/// Which of a recipe's two sets of names is meant.
enum class Side : std::uint8_t { native, hf };

/// The rule that takes a name.
struct RuleMatch {
    const Rule* rule;
    /// Which of the rule's native names, or of its parts.
    std::size_t which;
    Indices indices;
    /// What stands around a parameter's name in the name of its optimizer state, with the dots. Otherwise empty.
    std::string prefix;
    std::string suffix;
    /// What a wrapper put before a parameter's name, such as "module.".
    std::string wrapper;

    [[nodiscard]] bool is_state() const { return !prefix.empty() || !suffix.empty(); }
};

/// Whether `key` is one that torch.compile, FSDP or activation checkpointing puts into names, at any depth.
[[nodiscard]] bool is_wrappers_key(std::string_view key);

/// Whether `key` is one that training loops keep their model under. Any other may mean another model, such as an
/// average or a vision tower.
[[nodiscard]] bool is_usual_root(std::string_view key);

[[nodiscard]] std::optional<RuleMatch> match(const Recipe& recipe, Side side, const std::string& name);

[[nodiscard]] bool is_dropped(const Recipe& recipe, const std::string& name);

/// Whether `tensor` goes through a recipe unchanged if no rule takes it, as a step counter or RNG state does.
[[nodiscard]] bool needs_no_rule(const Tensor& tensor);

/// The first of the model's own tensors, scalars apart, whose name ends in `end`. Null if there is none.
[[nodiscard]] const Tensor* weight_ending(const Checkpoint& checkpoint, std::string_view end);

/// How well a recipe suits a checkpoint's weights.
struct Fit {
    const Recipe* recipe = nullptr;
    std::size_t taken = 0;
    std::vector<std::string> untaken = {};
};

/// The first of `candidates` among those that take the most weights. They must not be empty.
[[nodiscard]] Fit best_fit(const Checkpoint& checkpoint, std::span<const Recipe* const> candidates, Side side);

}  // namespace shardwright::recipes
