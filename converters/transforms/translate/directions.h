#pragma once

#include "converters/transforms/translate/mapping.h"
#include "converters/transforms/translate/translate.h"

/// A recipe's rules applied to all tensors of a checkpoint, in either direction.
namespace shardwright::recipes {

/// The tensors of one side that a rule makes the other side's of.
struct TensorGroup {
    /// Without the stacked indices. If it has no rule, the group is one tensor that passes through.
    RuleMatch match;
    /// By their places on the stacked axes, which the trainer's have none of, and then by part.
    std::map<std::pair<Dims, std::size_t>, const Tensor*> members = {};

    [[nodiscard]] const Tensor& first() const { return *members.begin()->second; }
};

struct RecipePass {
    const Mapping& mapping;
    const Translation& options;
    Lineage& lineage;
    /// The tensors come back to the same trainer, so they keep their numbers and their padding.
    bool is_round_trip = false;

    void to_hf(Checkpoint& checkpoint) const;
    void from_hf(Checkpoint& checkpoint) const;

    /// Leaves out the entries that the recipe drops, and groups the others. Throws, listing them, if there are tensors
    /// that need a rule and have none.
    [[nodiscard]] std::vector<TensorGroup> groups_of(Checkpoint& checkpoint, Side side) const;
    [[nodiscard]] Quantity quantity_of(const RuleMatch& match) const;
};

/// The trainer's tensors in `group`. Throws if one is missing.
[[nodiscard]] Tensors native_tensors(const TensorGroup& group, const Mapping& mapping);

/// The one step counter for all members of `group`. Throws if theirs differ.
[[nodiscard]] const Tensor& common_counter(const TensorGroup& group);

/// Throws if a weight under a Hugging Face name contradicts the model's numbers of heads, layers or experts, or its MLP
/// has no gate. Each would give rows that have the right shape and the wrong meaning.
void require_fitting_shapes(const Checkpoint& hf, const Mapping& mapping, const std::string& label);

/// Whether two tensors have the same type, shape and bits. Unless they share a source, this reads them.
[[nodiscard]] bool have_same_bits(const Tensor& one, const Tensor& other);

}  // namespace shardwright::recipes
