#include "converters/transforms/translate/translate.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "converters/model/tokenizer.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/family.h"
#include "converters/transforms/translate/hf_config.h"
#include "converters/transforms/translate/megatron_args.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::recipes {
namespace {

constexpr const char* embedding_name = "model.embed_tokens.weight";
constexpr const char* head_name = "lm_head.weight";

void require_distinct_names(const Checkpoint& checkpoint, const Lineage& lineage) {
    std::unordered_map<std::string_view, int> uses;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (++uses[tensor.name] == 1) continue;
        std::vector<std::string> sources;
        for (const auto& [source, targets] : lineage) {
            if (std::ranges::count(targets, tensor.name) > 0) sources.push_back(source);
        }
        throw Error(ErrorKind::usage, "several tensors would be called '{}', from {}. Leave one out with --exclude.",
                    tensor.name, quote_some(sources));
    }
}

/// Takes the wrapper's prefix off weights that have Hugging Face's names beneath it.
void unwrap(Checkpoint& checkpoint, Lineage& lineage) {
    const Recipe& llama = built_in_recipes().front();
    std::string wrapper;
    for (const Tensor& tensor : checkpoint.tensors) {
        const auto found = role_of(tensor.name) == Role::model ? match(llama, Side::hf, tensor.name) : std::nullopt;
        if (found && found->wrapper.empty()) return;
        if (found) wrapper = found->wrapper;
    }
    // Whatever the model, these are never its own.
    for (const char* known : {"module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."}) {
        const auto is_inside = [&](const Tensor& tensor) {
            return tensor.name.starts_with(known) || role_of(tensor.name) != Role::model;
        };
        if (wrapper.size() < std::strlen(known) && std::ranges::all_of(checkpoint.tensors, is_inside)) wrapper = known;
    }
    for (Tensor& tensor : checkpoint.tensors) {
        if (wrapper.empty() || !tensor.name.starts_with(wrapper) || role_of(tensor.name) != Role::model) continue;
        lineage[tensor.name] = {tensor.name.substr(wrapper.size())};
        tensor.rename(tensor.name.substr(wrapper.size()));
    }
    if (lineage.empty()) return;
    checkpoint.notices.push_back(
        note("prefix-removed", "The prefix '{}' is removed from the weights' names.", wrapper));
}

/// Leaves out an output layer that is a copy of the embedding. Returns whether the two are tied, if that can be told.
std::optional<bool> settle_tying(Checkpoint& hf, std::optional<bool> is_said_to_be_tied, Lineage& lineage) {
    const Tensor* embedding = hf.find_tensor(embedding_name);
    const Tensor* head = hf.find_tensor(head_name);
    if (embedding == nullptr) return is_said_to_be_tied;
    if (head == nullptr) return is_said_to_be_tied.value_or(true);
    if (!is_said_to_be_tied.value_or(embedding->source == head->source)) return false;
    if (!have_same_bits(*embedding, *head)) {
        hf.notices.push_back(warning(
            "tied-differ", "The settings tie the output layer to the embedding, but the two differ. Both are kept."));
        return false;
    }
    std::erase_if(hf.tensors, [](const Tensor& tensor) { return tensor.name == head_name; });
    lineage[head_name] = {embedding_name};
    hf.notices.push_back(note("tied", "The output layer is tied to the embedding, so it is stored once."));
    return true;
}

Lineage unchanged_lineage(const Checkpoint& checkpoint) {
    Lineage lineage;
    for (const Tensor& tensor : checkpoint.tensors) lineage[tensor.name] = {tensor.name};
    return lineage;
}

/// Extends `lineage` by a further step, which started from the names that it ends in.
void continue_lineage(Lineage& lineage, const Lineage& step) {
    for (auto& [source, targets] : lineage) {
        std::vector<std::string> further;
        for (const std::string& target : targets) {
            const auto next = step.find(target);
            for (const std::string& name : next == step.end() ? std::vector{target} : next->second) {
                if (further.empty() || further.back() != name) further.push_back(name);
            }
        }
        targets = std::move(further);
    }
}

/// The legs of one translation.
class Translator {
public:
    Translator(Checkpoint& checkpoint, const Translation& options)
        : checkpoint_(checkpoint), options_(options), lineage_(unchanged_lineage(checkpoint)) {}

    void to_hf(const std::string& naming, const Recipe* own) {
        const Settings trainer = Settings::of_trainer(checkpoint_);
        const Settings config = Settings::of_hf(checkpoint_);
        if (own == nullptr) refuse_other_meanings(trainer);
        const Recipe& recipe = own != nullptr ? *own : detect_family(checkpoint_, naming, Side::native, config);
        ModelShape shape = ModelShape::of(trainer, config);
        apply([&](Lineage& step) { RecipePass{recipe, shape, options_, step}.to_hf(checkpoint_); });
        shape.check(checkpoint_);
        apply([&](Lineage& step) { shape.is_tied = settle_tying(checkpoint_, shape.is_tied, step); });

        if (!config && trainer && !recipe.model_types.empty()) derive_config(checkpoint_, trainer, shape, recipe);
        note_disagreements(checkpoint_, trainer, config);
        reconcile_config(checkpoint_, shape.is_tied);
        checkpoint_.settings = {};
        checkpoint_.notices.push_back(
            note("translated", "The names become Hugging Face's, by the recipe {}.", recipe.name));
    }

    void stay_hf() {
        apply([&](Lineage& step) { unwrap(checkpoint_, step); });
    }

    void from_hf(const std::string& naming, const Recipe* own) {
        const Settings config = Settings::of_hf(checkpoint_);
        const Recipe& recipe = own != nullptr ? *own : detect_family(checkpoint_, naming, Side::hf, config);
        ModelShape shape = ModelShape::of({}, config);
        shape.check(checkpoint_);
        apply([&](Lineage& step) { shape.is_tied = settle_tying(checkpoint_, shape.is_tied, step); });
        reconcile_config(checkpoint_, shape.is_tied);
        if (recipe.stores_tied_head && shape.is_tied.value_or(false)) {
            apply([&](Lineage& step) { repeat_embedding(step); });
        }
        apply([&](Lineage& step) { RecipePass{recipe, shape, options_, step}.from_hf(checkpoint_); });

        if (recipe.naming == "megatron") derive_args(checkpoint_, config, shape);
        checkpoint_.notices.push_back(
            note("translated", "The names become the trainer's, by the recipe {}.", recipe.name));
        if (own == nullptr && shape.experts > 0) {
            checkpoint_.notices.push_back(warning(
                "transformer-engine-names",
                "Transformer Engine has another name for the norm before the experts. For it, add --recipe {}-te.",
                recipe.name));
        }
    }

    [[nodiscard]] const Lineage& lineage() const { return lineage_; }

private:
    void apply(const std::function<void(Lineage&)>& work) {
        Lineage step;
        work(step);
        require_distinct_names(checkpoint_, step);
        continue_lineage(lineage_, step);
    }

    void repeat_embedding(Lineage& step) {
        const Tensor* embedding = checkpoint_.find_tensor(embedding_name);
        if (embedding == nullptr) return;
        Tensor head = *embedding;
        head.rename(head_name);
        checkpoint_.tensors.push_back(std::move(head));
        step[embedding_name] = {embedding_name, head_name};
    }

    Checkpoint& checkpoint_;
    const Translation& options_;
    Lineage lineage_;
};

void follow_recipe(Translator& translator, const Checkpoint& checkpoint, const Recipe& recipe,
                   const std::string& wanted) {
    if (!wanted.empty() && wanted != "hf" && !recipe.naming.empty() && wanted != recipe.naming) {
        throw Error(ErrorKind::usage, "the recipe {} leads to the names of {}, not of {}", recipe.name, recipe.naming,
                    wanted);
    }
    const std::array only{&recipe};
    const bool is_native = best_fit(checkpoint, only, Side::native).taken > best_fit(checkpoint, only, Side::hf).taken;
    if (is_native) {
        if (wanted.empty() || wanted == "hf") translator.to_hf(recipe.naming, &recipe);
        return;
    }
    const std::string present = naming_of(checkpoint);
    present.empty() || present == "hf" ? translator.stay_hf() : translator.to_hf(present, nullptr);
    if (wanted != "hf") translator.from_hf(recipe.naming, &recipe);
}

void follow_detection(Translator& translator, const Checkpoint& checkpoint, const std::string& wanted) {
    if (const auto known = namings(); std::ranges::count(known, wanted) == 0) {
        throw Error(ErrorKind::usage, "--names must be one of {}, not '{}'.{}", join(known, ", "), wanted,
                    suggestion(wanted, known));
    }
    std::string present = naming_of(checkpoint);
    if (present.empty() && Settings::of_hf(checkpoint)) present = "hf";
    if (present.empty() && wanted == "megatron" && checkpoint.format == "nemo") return;
    if (present.empty()) {
        std::vector<std::string> names(checkpoint.tensors.size());
        std::ranges::transform(checkpoint.tensors, names.begin(), &Tensor::name);
        throw Error(ErrorKind::unsupported,
                    "no built-in recipe knows names such as {}. Remove a prefix with --strip-prefix, give rules with "
                    "--recipe, or a Hugging Face model's config.json with --hf-assets.",
                    quote_some(names));
    }
    if (present == wanted && wanted != "hf") return;
    present == "hf" ? translator.stay_hf() : translator.to_hf(present, nullptr);
    if (wanted != "hf") translator.from_hf(wanted, nullptr);
}

}  // namespace

Checkpoint translate(Checkpoint checkpoint, const Translation& translation, Lineage* lineage) {
    if (!translation.hf_assets.empty()) add_hf_assets(checkpoint, translation.hf_assets);
    if (!translation.changes_names()) return checkpoint;
    const std::string wanted = lower_case(trim(translation.names));
    const auto own = translation.recipe.empty() ? std::nullopt : std::optional(Recipe::load(translation.recipe));

    Translator translator(checkpoint, translation);
    in_context(checkpoint.label, [&] {
        own ? follow_recipe(translator, checkpoint, *own, wanted) : follow_detection(translator, checkpoint, wanted);
    });
    // Damage is recorded under the names in the files, which no longer tell what it affects.
    for (Damage& damage : checkpoint.damage) {
        for (const std::string& name : std::vector(damage.names)) {
            const auto targets = translator.lineage().find(name);
            if (targets == translator.lineage().end() || targets->second == std::vector{name}) continue;
            damage.names.insert(damage.names.end(), targets->second.begin(), targets->second.end());
        }
    }
    if (lineage != nullptr) continue_lineage(*lineage, translator.lineage());
    return checkpoint;
}

}  // namespace shardwright::recipes
