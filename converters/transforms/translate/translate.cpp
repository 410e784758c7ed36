#include "converters/transforms/translate/translate.h"

#include <algorithm>
#include <unordered_map>

#include "converters/model/config_json.h"
#include "converters/model/hf_family.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/family.h"
#include "converters/transforms/translate/hf_base.h"
#include "converters/transforms/translate/hf_config.h"
#include "converters/transforms/translate/hf_export.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/megatron_args.h"
#include "converters/transforms/translate/vocabulary.h"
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
        throw Error(ErrorKind::usage, refusal("name-taken", "several tensors would be called '{}', from {}.",
                                              tensor.name, quote_some(sources))
                                          .with({"exclude", "PATTERN", "Leave one out"}));
    }
}

/// Whether a selection has made of the model a part of one.
bool is_excerpt(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.omissions, [](const Omission& omission) {
        return std::ranges::any_of(omission.names, [](const std::string& name) {
            return role_of(name) == Role::model && (name.ends_with(".weight") || name.ends_with(".bias"));
        });
    });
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
    Translator(Checkpoint& checkpoint, const Translation& options, const Checkpoint* base)
        : checkpoint_(checkpoint), options_(options), base_(base), lineage_(unchanged_lineage(checkpoint)) {}

    void to_hf(const std::string& naming, const Recipe* own) {
        const Settings trainer = Settings::of_trainer(checkpoint_);
        const Settings config = Settings::of_hf(checkpoint_);
        Model model = Model::of(checkpoint_);
        if (own == nullptr) require_same_model(model);
        const Recipe& recipe = own != nullptr ? *own : detect_family(checkpoint_, naming, Side::native, config);
        ModelShape shape = ModelShape::of(trainer, config);
        apply([&](Lineage& step) { RecipePass{recipe, shape, options_, step}.to_hf(checkpoint_); });
        shape.check(checkpoint_);
        shape.is_tied = tie(shape.is_tied);
        const auto reorders = [](const Rule& rule) { return std::ranges::any_of(rule.parts, &RulePart::is_rotary); };
        const bool is_named = !recipe.model_types.empty();
        model.checkpoint = std::move(checkpoint_);
        carry_settings_to_hf(model, is_named ? model.families->find(recipe.model_types.front()) : nullptr,
                             shape.is_tied, std::ranges::any_of(recipe.rules, reorders), is_named);
        checkpoint_ = std::move(model.checkpoint);
        checkpoint_.notices.push_back(
            note("translated", "The names become Hugging Face's, by the recipe {}.", recipe.name));
    }

    void stay_hf() {
        apply([&](Lineage& step) { unwrap(checkpoint_, base_, step); });
        apply([&](Lineage& step) { take_saved_form(checkpoint_, base_, step); });
        if (!checkpoint_.damage.empty()) return;
        const Settings config = Settings::of_hf(checkpoint_);
        if (!config) {
            // For looking, a copy is the embedding. For writing, only a config can say that it is not needed.
            if (options_.tolerates_loose_state) apply([&](Lineage& step) { settle_tying(checkpoint_, true, step); });
            return;
        }
        const std::optional<bool> is_tied = is_tied_by(config);
        if (!is_tied) return;
        const HfFamily* family = HfFamily::of(config);
        // T5 takes the setting to mean a scale too, and keeps a head that differs by itself.
        if (family != nullptr && !family->copies.empty()) {
            apply([&](Lineage& step) { settle_tying(checkpoint_, is_tied, step); });
        } else if (tie(is_tied) != is_tied) {
            config_json::edit(checkpoint_, "tie_word_embeddings", "false");
        }
    }

    void from_hf(const std::string& naming, const Recipe* own) {
        const Settings whole = Settings::of_hf(checkpoint_);
        const Recipe& recipe = own != nullptr ? *own : detect_family(checkpoint_, naming, Side::hf, whole);
        const Settings config = language_settings(whole);
        ModelShape shape = ModelShape::of({}, config);
        shape.check(checkpoint_);
        shape.is_tied = tie(is_tied_by(whole));
        reconcile_config(checkpoint_, shape.is_tied);
        const auto report =
            is_excerpt(checkpoint_) ? std::nullopt : compare_with_family(checkpoint_, Settings::of_hf(checkpoint_));
        if (recipe.stores_tied_head && shape.is_tied.value_or(false)) {
            apply([&](Lineage& step) { repeat_embedding(step); });
        }
        apply([&](Lineage& step) { RecipePass{recipe, shape, options_, step}.from_hf(checkpoint_); });

        if (report) append(checkpoint_.notices, harms_of(report->faults, config.label()));
        Model model = Model::of(std::move(checkpoint_));
        carry_settings_to_trainer(model, recipe.naming, shape.is_tied.value_or(false));
        checkpoint_ = std::move(model.checkpoint);
        checkpoint_.notices.push_back(
            note("translated", "The names become the trainer's, by the recipe {}.", recipe.name));
    }

    [[nodiscard]] const Lineage& lineage() const { return lineage_; }

private:
    void apply(const std::function<void(Lineage&)>& work) {
        Lineage step;
        work(step);
        require_distinct_names(checkpoint_, step);
        continue_lineage(lineage_, step);
    }

    std::optional<bool> tie(std::optional<bool> is_said_to_be_tied) {
        std::optional<bool> is_tied;
        apply([&](Lineage& step) { is_tied = settle_tying(checkpoint_, is_said_to_be_tied, step); });
        if (is_said_to_be_tied == true && is_tied == false) {
            checkpoint_.notices.push_back(warning(
                "tied-differ",
                "The settings tie the output layer to the embedding, but the two differ. Both are kept, untied."));
        }
        return is_tied;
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
    const Checkpoint* base_;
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
                    refusal("names-unknown", "no built-in recipe knows names such as {}.", quote_some(names))
                        .with({"hf-assets", "FOLDER", "Take the config.json of a Hugging Face model"})
                        .with({"strip-prefix", "PREFIX", "Remove a prefix"})
                        .with({"recipe", "FILE", "Give the names rules"}));
    }
    if (present == wanted && wanted != "hf") return;
    present == "hf" ? translator.stay_hf() : translator.to_hf(present, nullptr);
    if (wanted != "hf") translator.from_hf(wanted, nullptr);
}

}  // namespace

Checkpoint translate(Checkpoint checkpoint, const Translation& translation, Lineage* lineage) {
    if (!translation.hf_assets.empty()) add_hf_assets(checkpoint, translation.hf_assets);
    Model model = Model::of(std::move(checkpoint), Families::with(translation.families));
    translate(model, translation, lineage);
    return std::move(model.checkpoint);
}

void translate(Model& model, const Translation& translation, Lineage* lineage) {
    Checkpoint& checkpoint = model.checkpoint;
    const std::filesystem::path& assets =
        translation.hf_assets.empty() ? translation.added_assets : translation.hf_assets;
    const auto base = assets.empty() ? std::nullopt : std::optional(open_base(assets));
    if (base && !translation.vocab_size) check_given_tokenizer(checkpoint, *base);
    if (!translation.changes_names()) return;
    const std::string wanted = lower_case(trim(translation.names));
    const auto own = translation.recipe.empty() ? std::nullopt : std::optional(Recipe::load(translation.recipe));

    Translator translator(checkpoint, translation, base ? &*base : nullptr);
    in_context(checkpoint.label, [&] {
        own ? follow_recipe(translator, checkpoint, *own, wanted) : follow_detection(translator, checkpoint, wanted);
    });
    if (base && wanted == "hf") hold_to_base(checkpoint, *base);
    // Damage is recorded under the names in the files, which no longer tell what it affects.
    for (Damage& damage : checkpoint.damage) {
        for (const std::string& name : std::vector(damage.names)) {
            const auto targets = translator.lineage().find(name);
            if (targets == translator.lineage().end() || targets->second == std::vector{name}) continue;
            damage.names.insert(damage.names.end(), targets->second.begin(), targets->second.end());
        }
    }
    if (lineage != nullptr) continue_lineage(*lineage, translator.lineage());
}

}  // namespace shardwright::recipes
