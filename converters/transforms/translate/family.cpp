#include "converters/transforms/translate/family.h"

#include <algorithm>
#include <set>

#include "converters/transforms/translate/translate.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::recipes {
namespace {

/// All of them for an empty `naming`.
std::vector<const Recipe*> recipes_for(const std::string& naming) {
    std::vector<const Recipe*> found;
    for (const Recipe& recipe : built_in_recipes()) {
        if (naming.empty() || recipe.naming == naming) found.push_back(&recipe);
    }
    return found;
}

}  // namespace

std::vector<std::string> namings() {
    std::vector<std::string> names{"hf"};
    for (const Recipe& recipe : built_in_recipes()) {
        if (std::ranges::count(names, recipe.naming) == 0) names.push_back(recipe.naming);
    }
    return names;
}

std::string naming_of(const Checkpoint& checkpoint) {
    const Fit hf = best_fit(checkpoint, recipes_for(""), Side::hf);
    if (hf.taken > 0 && hf.untaken.empty()) return "hf";
    const Fit native = best_fit(checkpoint, recipes_for(""), Side::native);
    // Any model may have a norm.weight, so one match proves nothing.
    if (native.taken > hf.taken && native.taken >= native.untaken.size() / 2) return native.recipe->naming;
    if (hf.taken > 0 && hf.taken >= hf.untaken.size() / 2) return "hf";
    return checkpoint.format.starts_with("megatron") ? "megatron" : "";
}

const Recipe& detect_family(const Checkpoint& checkpoint, const std::string& naming, Side side,
                            const Settings& config) {
    std::vector<const Recipe*> candidates = recipes_for(naming);
    if (config) {
        const std::string type = config.text({"model_type"});
        std::set<std::string> known;
        for (const Recipe* recipe : candidates) known.insert(recipe->model_types.begin(), recipe->model_types.end());
        std::erase_if(candidates,
                      [&](const Recipe* recipe) { return std::ranges::count(recipe->model_types, type) == 0; });
        if (candidates.empty()) {
            throw Error(ErrorKind::unsupported,
                        refusal("no-recipe", "the model type in {} is '{}', and the built-in recipes for {} know {}.",
                                config.label(), type, naming, join(std::vector(known.begin(), known.end()), ", "))
                            .with({"recipe", "FILE", "Name or write a recipe"}));
        }
    }
    return *best_fit(checkpoint, candidates, side).recipe;
}

}  // namespace shardwright::recipes
