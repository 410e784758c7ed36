#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "converters/model/model.h"

/// Gives a model the names and arrangement of another framework. Hugging Face's stand in the middle, and a recipe leads
/// from them to one trainer's and back.
namespace shardwright::recipes {

enum class Quantity : std::uint8_t;

struct Translation {
    /// "hf", or a trainer such as "megatron". With a `recipe` it may be empty, for the side that the checkpoint is not
    /// on.
    std::string names = {};
    /// A recipe's name or a file. If empty, the family is detected.
    std::string recipe = {};
    /// A config.json, or a folder with a config or tokenizer, to use in place of the checkpoint's.
    std::filesystem::path hf_assets = {};
    /// The number of real tokens, where the checkpoint does not tell it.
    std::optional<std::int64_t> vocab_size = std::nullopt;
    /// The files of families that are not built in.
    std::vector<std::filesystem::path> families = {};
    /// Optimizer state that no rule takes keeps its name instead of being an error. That suits looking, not writing.
    bool tolerates_loose_state = false;

    /// What `hf_assets` would be, where the checkpoint has them already. They are then only compared with.
    std::filesystem::path added_assets = {};
    /// A checkpoint whose form the trainer's names take, such as that of Megatron's HybridModel.
    std::shared_ptr<const Checkpoint> like = {};
    /// The target's format. A family's form of that name is written, as NeMo's towers need.
    std::string form = {};
    /// A Hugging Face model that supplies the parts which the trainer never had, such as a vision tower.
    std::shared_ptr<const Model> filler = {};
    /// What the tensors hold, if they only stand in the places of the weights, as their moments do.
    std::optional<Quantity> quantity = std::nullopt;

    [[nodiscard]] bool changes_names() const { return !names.empty() || !recipe.empty(); }
};

/// For each tensor's first name, the present names of those that it went into.
using Lineage = std::map<std::string, std::vector<std::string>>;

/// Extends `lineage` by a further step, which started from the names that it ends in.
void continue_lineage(Lineage& lineage, const Lineage& step);

/// The values that `Translation::names` can have without a recipe.
[[nodiscard]] std::vector<std::string> namings(const Families& families = *Families::with());

/// Whose names most of the weights have: one of `namings()`, or "" if no recipe knows them.
[[nodiscard]] std::string naming_of(const Checkpoint& checkpoint, const Families& families = *Families::with());
/// The same, found once.
[[nodiscard]] const std::string& naming_of(Model& model);

/// Lazy, like every transform. Optimizer state follows its parameter. A checkpoint that has the names already keeps its
/// tensors, though Hugging Face's become those of `save_pretrained`. Throws if a tensor is left that no rule takes. A
/// setting that the other framework would lose is a harm among the notices.
///
/// On the way to Hugging Face the vocabulary loses its padding, and config.json is made or corrected. On the way to
/// Megatron `args` are made, and padding is left to `pad_vocabulary`. A `lineage` is continued.
void translate(Model& model, const Translation& translation, Lineage* lineage = nullptr);

/// The same for a checkpoint that is not described yet. It adds the translation's `hf_assets` first.
[[nodiscard]] Checkpoint translate(Checkpoint checkpoint, const Translation& translation, Lineage* lineage = nullptr);

/// Lets `edit` see `model` under Hugging Face's names, and lays the tensors that it changed back over its own. All
/// others, and the rows of padding, keep their bytes. Of `how`, only the recipe and the vocabulary's size count.
[[nodiscard]] Model edit_as_hf(Model model, const std::function<Model(Model)>& edit, const Translation& how = {});

}  // namespace shardwright::recipes
