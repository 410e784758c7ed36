#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "converters/model/family.h"
#include "converters/model/name_pattern.h"
#include "converters/transforms/translate/operations.h"

namespace shardwright::recipes {

using NamedFormulas = std::map<std::string, Formula, std::less<>>;

/// What the rules below one prefix have in common.
struct RuleGroup {
    /// Hugging Face's names belong to the group only where these hold.
    std::vector<Formula> conditions = {};
    /// They count before the model's.
    NamedFormulas sizes = {};
    /// The number that the trainer has for an index, where it is not Hugging Face's. Each is linear in that one.
    NamedFormulas numbers = {};
    /// The axis of the trainer's tensors that the first stacked index runs along.
    std::size_t stack_axis = 0;
    /// If not 0, the trainer stacks blocks of this many layers: its names have the {place} of a layer in its block.
    std::int64_t period = 0;
};

/// How some of a trainer's tensors are made of some of Hugging Face's.
struct Rule {
    std::vector<NamePattern> native;
    std::vector<NamePattern> hf;
    std::vector<Operation> operations = {};
    /// The indices that are axes of the trainer's tensors, not keys of their names.
    std::vector<std::string> stacked = {};
    /// It is always read, but written only where this holds.
    std::optional<Formula> condition = std::nullopt;
    /// A later rule has a key for an index that this stacks, and is written if layers cannot be stacked.
    bool has_keyed_twin = false;
    /// Both names go on with any keys, which are the same on either side.
    bool is_open_ended = false;
    /// The trainer may have more rows than the vocabulary has tokens.
    bool is_padded = false;
    /// If not empty, the trainer has no such tensor, and Hugging Face's is a copy of the one of this name.
    std::string copy_of = {};
    std::shared_ptr<const RuleGroup> group = std::make_shared<const RuleGroup>();

    [[nodiscard]] bool stacks_layers() const { return std::ranges::count(stacked, "layer") > 0; }
    [[nodiscard]] std::size_t stack_axis() const { return has_keyed_twin || group->period > 0 ? group->stack_axis : 0; }
    /// Sets `stacked`. Throws if the names' indices or their number do not suit each other and the operations.
    void settle();
};

/// A choice that a trainer has in building one and the same model, as Megatron's HybridModel is. Formulas know it by
/// its name.
struct Form {
    std::string name;
    /// What follows a dash in the name of a recipe that writes it.
    std::string suffix;
    /// A checkpoint has it if a name ends in one of these, or if `setting` is set.
    std::vector<std::string> signs = {};
    std::string setting = {};
    /// Where this holds, the trainer has no choice.
    std::optional<Formula> condition = std::nullopt;
    /// It is written where this holds. `like` is whether a checkpoint gives the form, and `like.X` a setting of that.
    std::optional<Formula> by_default = std::nullopt;
};

using Forms = std::set<std::string, std::less<>>;

/// What stands around the name of a weight.
struct Affixes {
    std::string prefix = {};
    std::string suffix = {};
};

/// How a trainer's tensors for one family of models correspond to Hugging Face's. It runs both ways. It is a section of
/// a family's file, or a user's recipe file. docs/family-files.md and docs/models.md give the JSON forms.
struct Recipe {
    std::string name;
    /// Whose names these are: "megatron", "torchtitan".
    std::string naming;
    /// That of the config.json which is made for it. Empty if there is none.
    std::string model_type = {};
    std::string architecture = {};
    /// The trainer stores the output layer even if it is tied to the embedding.
    bool stores_tied_head = false;
    /// Globs for entries of either side that the other has no use for.
    std::vector<std::string> dropped = {};
    /// The first that takes a name counts.
    std::shared_ptr<const std::vector<Rule>> rules = {};
    /// The forms that a checkpoint may show.
    std::vector<Form> forms = {};
    /// Those that its name asks for.
    Forms chosen = {};
    /// Where it does not apply, each with the reason.
    NamedFormulas refusals = {};
    /// It is a recipe file, whose own rules know no forms. So it is always in those that were chosen.
    bool has_fixed_form = false;
    /// The trainer restores a tree with a level for each key of a name.
    bool is_nested = false;
    /// Those that the trainer's names have in `rules`.
    Affixes affixes = {};
    /// Those that are read in their place, as where another of the trainer's loops saves the same model.
    std::vector<Affixes> other_affixes = {};

    /// The section `naming` of `family`. Nothing if there is none.
    [[nodiscard]] static std::optional<Recipe> of(const Family& family, const std::string& naming);
    /// A recipe file of version 1. Errors name `label`.
    [[nodiscard]] static Recipe parse(std::string_view json, std::string_view label,
                                      const Families& families = *Families::with());
    /// The one called NAMING-FAMILY or NAMING-FAMILY-FORM, or else the one in that file.
    [[nodiscard]] static Recipe load(const std::string& name_or_path, const Families& families = *Families::with());

    /// Whether a rule moves rotary pairs together.
    [[nodiscard]] bool reorders_rotary_rows() const;
};

/// The trainers that `family` has rules for.
[[nodiscard]] std::vector<std::string> namings_of(const Family& family);

/// Those of all families, a family before those that extend it.
[[nodiscard]] std::vector<Recipe> recipes_of(const Families& families);

}  // namespace shardwright::recipes
