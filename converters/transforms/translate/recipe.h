#pragma once

#include <cstdint>

#include "converters/transforms/translate/name_pattern.h"

namespace shardwright::recipes {

/// How many equal blocks of a joined tensor's rows belong to a part.
enum class HeadShare : std::uint8_t { one, heads, kv_heads };

/// One Hugging Face tensor of those that a trainer keeps as one.
struct RulePart {
    NamePattern name;
    HeadShare share = HeadShare::one;
    /// The trainer keeps the two rows of each rotary pair side by side, and Hugging Face half a head apart.
    bool is_rotary = false;
};

enum class Join : std::uint8_t {
    concatenate,  ///< All rows of the first part, then those of the next.
    interleave,   ///< The same within each group of query heads.
    stack,        ///< On a new first axis.
};

/// One way in which the trainer names a rule's tensor.
struct NativeName {
    NamePattern pattern;
    /// The indices that are leading axes of the tensor, not keys of its name.
    std::vector<std::string> stacked;
};

struct Rule {
    /// All are read. The first that can be is written.
    std::vector<NativeName> native;
    std::vector<RulePart> parts;
    Join join = Join::concatenate;
    bool is_transposed = false;
    /// The trainer may have more rows than the vocabulary has tokens.
    bool is_padded = false;
};

/// How a trainer's tensors for one family of models correspond to Hugging Face's. It runs both ways.
/// docs/recipes.md gives the JSON form.
struct Recipe {
    std::string name;
    /// Whose names these are: "megatron", "torchtitan".
    std::string naming;
    /// The values of `model_type` that it suits. The first is written, with `architecture`.
    std::vector<std::string> model_types;
    std::string architecture;
    /// The trainer stores the output layer even if it is tied to the embedding.
    bool stores_tied_head = false;
    /// Globs for entries of either side that the other has no use for.
    std::vector<std::string> dropped;
    /// The first that matches a name counts.
    std::vector<Rule> rules;

    /// Errors name `label`.
    [[nodiscard]] static Recipe parse(std::string_view json, std::string_view label);
    /// The built-in recipe of that name, or else the one in that file.
    [[nodiscard]] static Recipe load(const std::string& name_or_path);
};

/// In the order in which they are tried.
[[nodiscard]] const std::vector<Recipe>& built_in_recipes();

}  // namespace shardwright::recipes
