#include "converters/transforms/translate/translate.h"

#include <algorithm>
#include <unordered_map>

#include "converters/model/config_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/translate/detection.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/fill.h"
#include "converters/transforms/translate/hf_base.h"
#include "converters/transforms/translate/hf_config.h"
#include "converters/transforms/translate/hf_export.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/megatron_args.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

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

/// Whether `model`, which has the names of `naming`, would have others in the form of `example`.
bool is_renamed_by(const Model& model, const Model& example, const std::string& naming) {
    const std::optional<Recipe> recipe = model.family != nullptr ? Recipe::of(*model.family, naming) : std::nullopt;
    if (!recipe) return true;
    const Mapping own = Mapping::for_writing(*recipe, model, &model);
    const Mapping other = Mapping::for_writing(*recipe, model, &example);
    return std::ranges::any_of(model.checkpoint.tensors, [&](const Tensor& tensor) {
        const std::optional<RuleMatch> found = own.match(Side::native, tensor.name);
        if (!found) return false;
        const std::string hf = Mapping::hf_name(*found, {Dims(found->rule->stacked.size(), 1), {}}, 0, 0);
        const auto written_by = [&](const Mapping& mapping) {
            const std::optional<RuleMatch> rule = mapping.match(Side::hf, hf);
            return rule ? mapping.native_name(*rule, 0) : "";
        };
        return written_by(own) != written_by(other);
    });
}

/// The legs of one translation.
class Translator {
public:
    Translator(Model& model, const Translation& options, const Model* base)
        : model_(model),
          checkpoint_(model.checkpoint),
          options_(options),
          base_(base),
          lineage_(unchanged_lineage(checkpoint_)) {}

    void to_hf(const std::string& naming, const Recipe* own) {
        if (own == nullptr) require_same_model(model_);
        const Recipe recipe = own != nullptr ? *own : detect_recipe(model_, naming, Side::native);
        const Mapping mapping = Mapping::for_reading(recipe, model_);
        apply([&](Lineage& step) { RecipePass{mapping, options_, step}.to_hf(checkpoint_); });
        require_fitting_shapes(checkpoint_, mapping, model_.config.label());
        write_config(recipe, own != nullptr);
        model_.naming = "hf";
        checkpoint_.notices.push_back(
            note("translated", "The names become Hugging Face's, by the recipe {}.", recipe.name));
    }

    void stay_hf() {
        model_.naming = "hf";
        const Checkpoint* base = base_ != nullptr ? &base_->checkpoint : nullptr;
        apply([&](Lineage& step) { unwrap(model_, base, step); });
        apply([&](Lineage& step) { take_saved_form(model_, base, step, spelling()); });
        if (!checkpoint_.damage.empty()) return;
        if (model_.config.readable_given()) {
            apply([&](Lineage& step) { settle_stated_tying(model_, step); });
        } else if (options_.tolerates_loose_state) {
            // For looking, a copy is the embedding. For writing, only a config can say that it is not needed.
            tie(true);
        }
    }

    void follow_base() {
        apply([&](Lineage& step) { hold_to_base(model_, *base_, step, spelling()); });
    }

    void from_hf(const std::string& naming, const Recipe* own) {
        Recipe recipe = own != nullptr ? *own : detect_recipe(model_, naming, Side::hf);
        if (std::ranges::count(recipe.forms, options_.form, &Form::name) > 0) recipe.chosen.insert(options_.form);
        const std::optional<bool> is_tied = tie(is_head_tied(model_));
        reconcile_config(model_, is_tied);
        // Megatron's padding depends on the layout, and is settled with that.
        if (options_.vocab_size && recipe.naming != "megatron") trim_vocabulary(model_, *options_.vocab_size);
        const std::optional<Model> like = example_of(naming);
        const Mapping mapping = Mapping::for_writing(recipe, model_, like ? &*like : nullptr);
        require_fitting_shapes(checkpoint_, mapping, model_.config.label());
        const auto report = is_excerpt(checkpoint_) ? std::nullopt : compare_with_family(model_);
        if (recipe.stores_tied_head && is_tied.value_or(false)) {
            apply([&](Lineage& step) { repeat_embedding(step); });
        }
        apply([&](Lineage& step) { RecipePass{mapping, options_, step}.from_hf(checkpoint_); });

        if (report) append(checkpoint_.notices, harms_of(report->faults, model_.config.label()));
        carry_settings_to_trainer(model_, recipe.naming, is_tied.value_or(false));
        model_.naming.reset();
        checkpoint_.notices.push_back(
            note("translated", "The names become the trainer's, by the recipe {}.", recipe.name));
    }

    /// For a model that has Hugging Face's names by now.
    void fill() {
        if (options_.filler) {
            fill_from(model_, in_saved_names(*options_.filler));
        } else if (base_ != nullptr && !base_->checkpoint.tensors.empty() && !options_.tolerates_loose_state &&
                   !is_excerpt(checkpoint_)) {
            report_unfilled_layers(model_, *base_);
        }
    }

    /// Gives a model that keeps its trainer's names the form of `like`, if that shows another.
    void take_form_of_like() {
        if (!options_.like || model_.family == nullptr) return;
        const std::optional<Recipe> recipe = Recipe::of(*model_.family, naming_of(model_));
        const std::optional<Model> like = recipe ? example_of(recipe->naming) : std::nullopt;
        if (!recipe || !like) return;
        const Mapping from = Mapping::for_reading(*recipe, model_);
        const Mapping to = Mapping::for_writing(*recipe, model_, &*like);
        // A dense model, for one, does not tell what the norm before experts is called.
        if (from.forms() == to.forms() || !is_renamed_by(model_, *like, recipe->naming) ||
            !is_renamed_by(*like, model_, recipe->naming)) {
            return;
        }
        apply([&](Lineage& step) { RecipePass{from, options_, step, true}.to_hf(checkpoint_); });
        require_fitting_shapes(checkpoint_, from, model_.config.label());
        apply([&](Lineage& step) { RecipePass{to, options_, step, true}.from_hf(checkpoint_); });
        update_form(model_);
        checkpoint_.notices.push_back(note("translated", "The names take the form of {}.", like->checkpoint.label));
    }

    [[nodiscard]] const Lineage& lineage() const { return lineage_; }

private:
    /// The model of `like`, if it has the names of `naming`.
    [[nodiscard]] std::optional<Model> example_of(const std::string& naming) const {
        if (!options_.like || naming_of(*options_.like, *model_.families) != naming) return std::nullopt;
        return Model::of(*options_.like, model_.families);
    }

    [[nodiscard]] static Model in_saved_names(Model model) {
        const Translation nothing;
        Translator(model, nothing, nullptr).stay_hf();
        return model;
    }

    void write_config(const Recipe& recipe, bool is_named) {
        const bool is_given = side_file(checkpoint_, "config.json") != nullptr;
        const Family* family = is_named ? model_.families->find(recipe.model_type) : nullptr;
        carry_settings_to_hf(model_, family, tie(stated_tying()), recipe.reorders_rotary_rows(),
                             !recipe.model_type.empty());
        if (is_given || !is_named || (family != nullptr && family->section("architecture") == recipe.architecture)) {
            return;
        }
        config_json::edit(model_, "model_type", json_string(recipe.model_type));
        config_json::edit(model_, "architectures", fmt::format("[{}]", json_string(recipe.architecture)));
    }

    /// A family's default says nothing about what a trainer did.
    [[nodiscard]] std::optional<bool> stated_tying() const {
        const Json is_tied = model_.config.value("tie_word_embeddings");
        if (!is_tied.is_boolean() || !model_.config.is_stated("tie_word_embeddings")) return std::nullopt;
        return is_tied.get<bool>();
    }

    /// Rules and comparisons know one form of a model.
    [[nodiscard]] Spelling spelling() const {
        const bool is_written_as_hf = !options_.tolerates_loose_state && lower_case(trim(options_.names)) == "hf";
        return is_written_as_hf ? Spelling::kept : Spelling::saved;
    }

    void apply(const std::function<void(Lineage&)>& work) {
        Lineage step;
        work(step);
        require_distinct_names(checkpoint_, step);
        continue_lineage(lineage_, step);
    }

    std::optional<bool> tie(std::optional<bool> is_said_to_be_tied) {
        std::optional<bool> is_tied;
        apply([&](Lineage& step) { is_tied = settle_tying(model_, is_said_to_be_tied, step); });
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

    Model& model_;
    Checkpoint& checkpoint_;
    const Translation& options_;
    const Model* base_;
    Lineage lineage_;
};

/// A language model that was taken out of a larger one has the names and the settings that it would have alone.
void take_language_model_alone(Model& model, const Recipe& recipe) {
    const std::optional<FamilyTensors> tensors = tensors_of(model);
    if (!tensors || tensors->embedding() == embedding_name || recipe.model_type == model.config.model_type() ||
        !model.config.value("text_config").is_object() || model.checkpoint.find_tensor(embedding_name) == nullptr) {
        return;
    }
    const Json is_tied = model.config.value("tie_word_embeddings");
    config_json::edit(model, [&](nlohmann::ordered_json& config) {
        nlohmann::ordered_json language = config["text_config"];
        language.emplace("model_type", recipe.model_type);
        if (is_tied == true) language["tie_word_embeddings"] = true;
        if (config.contains("quantization_config")) language["quantization_config"] = config["quantization_config"];
        config = std::move(language);
    });
}

void follow_recipe(Translator& translator, Model& model, const Recipe& recipe, const std::string& wanted) {
    const Checkpoint& checkpoint = model.checkpoint;
    if (!wanted.empty() && wanted != "hf" && !recipe.naming.empty() && wanted != recipe.naming) {
        throw Error(ErrorKind::usage, "the recipe {} leads to the names of {}, not of {}", recipe.name, recipe.naming,
                    wanted);
    }
    const std::span only(&recipe, 1);
    const bool is_native = best_fit(checkpoint, only, Side::native).taken > best_fit(checkpoint, only, Side::hf).taken;
    if (is_native) {
        if (wanted.empty() || wanted == "hf") translator.to_hf(recipe.naming, &recipe);
        return;
    }
    take_language_model_alone(model, recipe);
    const std::string present = naming_of(model);
    present.empty() || present == "hf" ? translator.stay_hf() : translator.to_hf(present, nullptr);
    if (wanted != "hf") translator.from_hf(recipe.naming, &recipe);
}

void follow_detection(Translator& translator, Model& model, const std::string& wanted) {
    const Checkpoint& checkpoint = model.checkpoint;
    if (const auto known = namings(*model.families); std::ranges::count(known, wanted) == 0) {
        throw Error(ErrorKind::usage, "--names must be one of {}, not '{}'.{}", join(known, ", "), wanted,
                    suggestion(wanted, known));
    }
    std::string present = naming_of(model);
    if (present.empty() && model.config.readable_given()) present = "hf";
    if (present.empty() && wanted == "megatron" && checkpoint.format == "nemo") return;
    if (present.empty()) {
        std::vector<std::string> names(checkpoint.tensors.size());
        std::ranges::transform(checkpoint.tensors, names.begin(), &Tensor::name);
        throw Error(ErrorKind::unsupported,
                    refusal("names-unknown", "no family has names such as {}.", quote_some(names))
                        .with({"hf-assets", "FOLDER", "Take the config.json of a Hugging Face model"})
                        .with({"strip-prefix", "PREFIX", "Remove a prefix"})
                        .with({"recipe", "FILE", "Give the names rules"}));
    }
    if (present == wanted && wanted != "hf") {
        translator.take_form_of_like();
        return;
    }
    present == "hf" ? translator.stay_hf() : translator.to_hf(present, nullptr);
    if (wanted != "hf") translator.from_hf(wanted, nullptr);
}

/// Damage is recorded under the names in the files, which no longer tell what it affects.
void rename_damage(Checkpoint& checkpoint, const Lineage& lineage) {
    for (Damage& damage : checkpoint.damage) {
        for (const std::string& name : std::vector(damage.names)) {
            const auto targets = lineage.find(name);
            if (targets == lineage.end() || targets->second == std::vector{name}) continue;
            damage.names.insert(damage.names.end(), targets->second.begin(), targets->second.end());
        }
    }
}

}  // namespace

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

Checkpoint translate(Checkpoint checkpoint, const Translation& translation, Lineage* lineage) {
    Model model = Model::of(std::move(checkpoint), Families::with(translation.families));
    if (!translation.hf_assets.empty()) add_hf_assets(model, translation.hf_assets);
    translate(model, translation, lineage);
    return std::move(model.checkpoint);
}

void translate(Model& model, const Translation& translation, Lineage* lineage) {
    Checkpoint& checkpoint = model.checkpoint;
    const std::filesystem::path& assets =
        translation.hf_assets.empty() ? translation.added_assets : translation.hf_assets;
    const auto base = assets.empty() ? std::nullopt : std::optional(open_base(assets, model.families));
    // The names of a JAX trainer show the embedding only once they are translated.
    const bool shows_vocabulary = std::ranges::any_of(checkpoint.tensors, is_vocabulary_tensor, &Tensor::name);
    if (base && !translation.vocab_size && shows_vocabulary) check_given_tokenizer(checkpoint, *base);
    const std::string wanted = lower_case(trim(translation.names));
    if (translation.filler && wanted != "hf") {
        throw Error(ErrorKind::usage, refusal("fill-needs-hf", "only a model with Hugging Face's names can be filled.")
                                          .with({"names", "hf", "Give it those"}));
    }
    if (!translation.changes_names() && !translation.like) return;
    const auto own =
        translation.recipe.empty() ? std::nullopt : std::optional(Recipe::load(translation.recipe, *model.families));

    Translator translator(model, translation, base ? &*base : nullptr);
    in_context(checkpoint.label, [&] {
        if (own) {
            follow_recipe(translator, model, *own, wanted);
        } else if (translation.changes_names()) {
            follow_detection(translator, model, wanted);
        } else {
            translator.take_form_of_like();
        }
    });
    if (base && !translation.vocab_size && !shows_vocabulary) check_given_tokenizer(checkpoint, *base);
    if (wanted == "hf") in_context(checkpoint.label, [&] { translator.fill(); });
    if (base && wanted == "hf") translator.follow_base();
    rename_damage(checkpoint, translator.lineage());
    if (lineage != nullptr) continue_lineage(*lineage, translator.lineage());
}

}  // namespace shardwright::recipes
