#include "converters/transforms/translate/detection.h"

#include <algorithm>

#include "converters/transforms/translate/translate.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::recipes {

std::vector<std::string> namings(const Families& families) {
    std::vector<std::string> names{"hf"};
    for (const Recipe& recipe : recipes_of(families)) {
        if (std::ranges::count(names, recipe.naming) == 0) names.push_back(recipe.naming);
    }
    return names;
}

std::string naming_of(const Checkpoint& checkpoint, const Families& families) {
    const std::vector<Recipe> recipes = recipes_of(families);
    const Fit hf = best_fit(checkpoint, recipes, Side::hf);
    if (hf.taken > 0 && hf.untaken == 0) return "hf";
    const Fit native = best_fit(checkpoint, recipes, Side::native);
    // Any model may have a norm.weight, so one match proves nothing.
    if (native.taken > hf.taken && native.taken >= native.untaken / 2) return native.recipe->naming;
    if (hf.taken > 0 && hf.taken >= hf.untaken / 2) return "hf";
    return checkpoint.format.starts_with("megatron") ? "megatron" : "";
}

const std::string& naming_of(Model& model) {
    if (!model.naming) model.naming = naming_of(model.checkpoint, *model.families);
    return *model.naming;
}

Recipe detect_recipe(const Model& model, const std::string& naming, Side side) {
    if (model.family != nullptr) {
        if (std::optional<Recipe> own = Recipe::of(*model.family, naming)) return std::move(*own);
    }
    std::vector<Recipe> candidates = recipes_of(*model.families);
    std::erase_if(candidates, [&](const Recipe& recipe) { return recipe.naming != naming; });
    const std::string type = model.config.model_type();
    if (type.empty() && !candidates.empty()) return *best_fit(model.checkpoint, candidates, side).recipe;

    std::vector<std::string> known(candidates.size());
    std::ranges::transform(candidates, known.begin(), &Recipe::model_type);
    std::ranges::sort(known);
    throw Error(ErrorKind::unsupported,
                refusal("no-recipe", "the model type in {} is '{}', and the families with rules for {} are {}.",
                        model.config.label(), type, naming, join(known, ", "))
                    .with({"family", "FILE", "Describe the family"})
                    .with({"recipe", "FILE", "Name or write a recipe"}));
}

}  // namespace shardwright::recipes
