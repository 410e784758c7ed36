#pragma once

#include <map>

#include "converters/model/settings.h"

/// What transformers loads for a `model_type`. The facts are in hf_families.json.
namespace shardwright::recipes {

/// A weight that a module must have.
struct WeightPattern {
    /// `#` stands for each expert's number.
    std::string name;
    /// Sums of products of sizes, as "queries+2*keys". Empty, or "_" for one axis, where any will do.
    std::vector<std::string> shape;
};

/// Sets of weights of which a module has one, as either an MLP or experts.
struct WeightChoice {
    std::vector<std::vector<WeightPattern>> sets;
    /// If not empty, the setting without which the module has none of them.
    std::string condition;
    bool is_optional = false;
};

/// The weights below one prefix, or below each number that follows it.
struct WeightBlock {
    std::string prefix;
    /// The setting that has the number of layers, or lists them, as "vision_config.depth". Empty if there are none.
    std::string count;
    std::vector<WeightChoice> choices;
};

struct HfFamily {
    /// What stands before the names of the language model. A model without a head may lack it.
    std::string root = "model.";
    /// These two lie below the root.
    std::string embedding = "embed_tokens.weight";
    std::string layers = "layers.";
    std::string head = "lm_head.weight";
    std::string classifier = "score.weight";
    /// Further names that the embedding has in memory.
    std::vector<std::string> copies;
    /// From a name's start in memory to that in the files. One that starts with a dot counts anywhere in a name.
    std::vector<std::pair<std::string, std::string>> renames;
    /// For each tensor that holds all experts in memory, the modules that an expert's rows are saved as.
    std::map<std::string, std::vector<std::string>, std::less<>> experts;
    /// Whether published models have such tensors in their files too.
    bool is_released_fused = false;
    /// If not empty, how the name of the only class that is described ends.
    std::string only_class;
    /// What a config.json means by leaving a setting out.
    Settings defaults;

    std::vector<WeightChoice> top;
    /// Empty if only the names are known, and not which weights there must be.
    std::vector<WeightChoice> layer;
    std::vector<WeightBlock> others;
    /// Whether layers may have weights beyond those that are listed.
    bool is_open = false;

    /// Null if the model type is unknown, or `config` names a class that may have other weights than the type's own.
    [[nodiscard]] static const HfFamily* of(const Settings& config);
    [[nodiscard]] static const HfFamily* of_type(std::string_view model_type);
};

/// The settings of the language model in a config.json, which may be its `text_config`, with its family's defaults.
[[nodiscard]] Settings language_settings(const Settings& config);

/// The first of the config's `architectures`, or "".
[[nodiscard]] std::string class_of(const Settings& config);

/// Whether transformers ties the output layer to the embedding. Nothing if neither the config nor its family tells.
[[nodiscard]] std::optional<bool> is_tied_by(const Settings& config);

}  // namespace shardwright::recipes
