#include "converters/transforms/translate/hf_like.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "converters/model/expected_tensors.h"
#include "converters/model/other_types.h"
#include "converters/transforms/quantize/cast_model.h"
#include "converters/transforms/translate/hf_base.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/hf_selection.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::recipes {
namespace {

/// By its name, or else as the only matrix with a row for each token. Null if neither tells.
const Tensor* token_embedding_of(const Model& model) {
    if (const Tensor* named = model.checkpoint.find_tensor(embedding_name_of(model))) return named;
    const Json tokens = model.config.value("vocab_size");
    const auto is_of_tokens = [&](const Tensor& tensor) {
        return tensor.shape.size() == 2 && tokens == tensor.shape[0];
    };
    const std::vector<Tensor>& tensors = model.checkpoint.tensors;
    return std::ranges::count_if(tensors, is_of_tokens) == 1 ? &*std::ranges::find_if(tensors, is_of_tokens) : nullptr;
}

/// Makes the weights of a run of those of a model in the saved form.
class RunFiller {
public:
    /// `run` is unwrapped. Both must outlive this.
    RunFiller(const Model& saved, const Model& run)
        : tensors_(tensors_of(saved)),
          names_(tensors_ ? SavedNames::of(saved) : SavedNames::between(run, saved.checkpoint)),
          is_tied_(is_head_tied(saved).value_or(true)),
          embedding_(token_embedding_of(saved)) {
        for (const Tensor& tensor : saved.checkpoint.tensors) by_name_.emplace(tensor.name, &tensor);
    }

    [[nodiscard]] std::optional<Tensor> fill(const Tensor& form, std::vector<std::string>& used) const {
        if (auto made = names_.shaped_like(form, [this](const std::string& name) { return find(name); }, used)) {
            return made;
        }
        const Tensor* original = original_of(names_.saved_name(form.name), form.shape);
        if (original == nullptr) return std::nullopt;
        used.push_back(original->name);
        return *original;
    }

private:
    /// A model that was saved without its head lacks the root.
    [[nodiscard]] const Tensor* find(const std::string& name) const {
        auto found = by_name_.find(name);
        if (found == by_name_.end() && tensors_ && name.starts_with(tensors_->root())) {
            found = by_name_.find(std::string_view(name).substr(tensors_->root().size()));
        }
        return found == by_name_.end() ? nullptr : found->second;
    }

    /// The tensor that `name` is tied to, or null.
    [[nodiscard]] const Tensor* original_of(const std::string& name, const Dims& shape) const {
        if (constexpr std::string_view end = "decoder.bias"; name.ends_with(end)) {
            return find(name.substr(0, name.size() - end.size()) + "bias");
        }
        if (!tensors_) {
            const bool is_of_tokens = embedding_ != nullptr && shape == embedding_->shape;
            return is_tied_ && (is_of_tokens || name.ends_with("lm_head.weight")) ? embedding_ : nullptr;
        }
        const auto match = tensors_->match(name);
        if (!match || !match->row->tied) return nullptr;
        return is_tied_ || match->row->part != TensorRow::Part::head ? embedding_ : nullptr;
    }

    std::optional<FamilyTensors> tensors_;
    SavedNames names_;
    bool is_tied_;
    const Tensor* embedding_;
    std::unordered_map<std::string_view, const Tensor*> by_name_;
};

struct RunWeights {
    std::vector<Tensor> made;
    /// From the saved names.
    Lineage lineage;
    /// Those of the run that the model does not have.
    std::vector<std::string> lacking;
};

/// `wrapped` are the weights of `run` under their whole names. Nothing if the run is of another model.
std::optional<RunWeights> weights_for_run(const Model& saved, const Model& run, std::span<const Tensor> wrapped) {
    const RunFiller filler(saved, run);
    RunWeights weights;
    for (std::size_t i = 0; i < wrapped.size(); ++i) {
        std::vector<std::string> used;
        std::optional<Tensor> made = filler.fill(run.checkpoint.tensors[i], used);
        if (!made) {
            weights.lacking.push_back(wrapped[i].name);
            continue;
        }
        // The vocabulary may have grown.
        const Dims& shape = wrapped[i].shape;
        if (made->shape != shape && (shape.size() != 2 || made->shape.size() != 2 || made->shape[1] != shape[1])) {
            return std::nullopt;
        }
        made->name = wrapped[i].name;
        made->path = wrapped[i].path;
        for (const std::string& name : used) weights.lineage[name].push_back(made->name);
        weights.made.push_back(std::move(*made));
    }
    if (weights.made.empty()) return std::nullopt;
    return weights;
}

bool has_all_names_of(const Checkpoint& checkpoint, std::span<const Tensor> tensors) {
    std::set<std::string_view> names;
    for (const Tensor& tensor : checkpoint.tensors) names.insert(tensor.name);
    return std::ranges::all_of(tensors, [&](const Tensor& tensor) { return names.contains(tensor.name); });
}

/// Layers that have weights left over on both sides hold them in forms that nothing here relates.
std::optional<Diagnostic> harm_of_unplaced(const Checkpoint& saved, const Checkpoint& run, const RunWeights& weights) {
    const auto is_in_layer = [](const std::string& name) { return layer_in(name).has_value(); };
    std::vector<std::string> unplaced;
    for (const Tensor& tensor : saved.tensors) {
        const bool is_weight = is_of_a_module(tensor) && (tensor.name.ends_with(".weight") || tensor.shape.size() == 3);
        if (is_weight && is_in_layer(tensor.name) && !weights.lineage.contains(tensor.name)) {
            unplaced.push_back(tensor.name);
        }
    }
    if (unplaced.empty() || std::ranges::none_of(weights.lacking, is_in_layer) ||
        std::ranges::none_of(weights.made, is_in_layer, &Tensor::name)) {
        return std::nullopt;
    }
    return harm("weights-missing", "{} has {}, and nothing tells how to make that of {}. Its job would not find it.",
                run.label, quote_some(weights.lacking), quote_some(unplaced))
        .with({"rename", "RULE", "Mend the names, if only they differ"})
        .with({"family", "FILE", "Describe the family"});
}

void report_run_names(Checkpoint& checkpoint, const Checkpoint& run, std::span<const std::string> lacking) {
    checkpoint.notices.push_back(note("names-like", "The weights get the names that they have in {}.", run.label));
    if (has_quantized_weights(checkpoint) && !has_quantized_weights(run)) {
        checkpoint.notices.push_back(
            harm("quantization-lost",
                 "The model is quantised and {} is not, so its job would take the codes for weights.", run.label)
                .with({"dtype", "bfloat16", "Undo the quantisation"}));
    } else if (!lacking.empty()) {
        checkpoint.notices.push_back(warning("like-has-more",
                                             "{} also has {}, which its job must not ask the target for.", run.label,
                                             quote_some(lacking)));
    }
}

}  // namespace

void take_names_like(Model& model, const Checkpoint& run, Lineage& lineage) {
    std::vector<Tensor> wrapped;
    std::ranges::copy_if(run.tensors, std::back_inserter(wrapped), is_of_a_module);
    if (model.family == nullptr && is_rearranged_at_load(model.config) && is_hf_folder(model.checkpoint) &&
        !is_hf_folder(run)) {
        model.checkpoint.notices.push_back(
            harm("names-unverified",
                 "transformers rearranges the numbers of a '{}' as it loads it, in a way that is not known "
                 "here. The job of {} would take them as they are.",
                 model.config.model_type(), run.label));
    }
    if (!model.config || has_all_names_of(model.checkpoint, wrapped)) return;

    Model saved = model;
    Lineage unwrapped;
    Lineage renamed;
    unwrap(saved, nullptr, unwrapped);
    take_saved_form(saved, nullptr, renamed, Spelling::saved);
    Model theirs = saved;
    theirs.checkpoint.tensors = wrapped;
    const std::string prefix = prefix_of_model(theirs, &saved.checkpoint);
    Lineage of_run;
    unwrap(theirs, &saved.checkpoint, of_run);
    std::optional<RunWeights> weights = weights_for_run(saved, theirs, wrapped);
    if (!weights) return;

    Checkpoint& checkpoint = model.checkpoint;
    if (auto unplaced = harm_of_unplaced(saved.checkpoint, run, *weights)) {
        checkpoint.notices.push_back(std::move(*unplaced));
        weights->lacking.clear();
    }
    if (has_all_names_of(checkpoint, weights->made)) return;
    if (std::ranges::any_of(checkpoint.tensors,
                            [](const Tensor& tensor) { return role_of(tensor) == Role::optimizer; })) {
        checkpoint.notices.push_back(
            harm("like-names-differ",
                 "{} has other names for the weights, so its job cannot load the target. They cannot change, since the "
                 "optimizer's state refers to them.",
                 run.label)
                .with({"weights-only", "", "Leave the training state out, and take those names"}));
        return;
    }
    for (Tensor& tensor : saved.checkpoint.tensors) {
        if (weights->lineage.contains(tensor.name)) continue;
        if (is_of_a_module(tensor)) {
            weights->lineage[tensor.name] = {prefix + tensor.name};
            tensor.name = prefix + tensor.name;
            tensor.path.clear();
        }
        weights->made.push_back(std::move(tensor));
    }
    checkpoint.tensors = std::move(weights->made);
    for (const Lineage* step : {&unwrapped, &renamed, &weights->lineage}) continue_lineage(lineage, *step);
    report_run_names(checkpoint, run, weights->lacking);
}

}  // namespace shardwright::recipes
