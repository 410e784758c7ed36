#pragma once

#include "converters/transforms/translate/matching.h"
#include "converters/transforms/translate/model_shape.h"
#include "converters/transforms/translate/translate.h"

/// A recipe's rules applied to all tensors of a checkpoint, in either direction.
namespace shardwright::recipes {

struct RecipePass {
    const Recipe& recipe;
    const ModelShape& shape;
    const Translation& options;
    Lineage& lineage;

    void to_hf(Checkpoint& checkpoint) const;
    void from_hf(Checkpoint& checkpoint) const;

    /// Leaves out the entries that the recipe drops, and matches the others. A tensor that passes through has no match.
    /// Throws, listing them, if there are tensors that need a rule and have none.
    [[nodiscard]] std::vector<std::optional<RuleMatch>> match_all(Checkpoint& checkpoint, Side side) const;
};

/// The Hugging Face name of one part in one cell of the tensor that `match` took.
[[nodiscard]] std::string part_name(const RuleMatch& match, const PartGrid& grid, std::size_t cell, std::size_t part);

/// Whether two tensors have the same type, shape and bits. Unless they share a source, this reads them.
[[nodiscard]] bool have_same_bits(const Tensor& one, const Tensor& other);

}  // namespace shardwright::recipes
