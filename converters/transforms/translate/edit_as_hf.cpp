#include <algorithm>
#include <unordered_map>

#include "converters/formats/megatron/settings.h"
#include "converters/transforms/translate/detection.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/hf_config.h"
#include "converters/transforms/translate/operations.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/error.h"
#include "core/checkpoint/cut_like.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

/// The trainer's tensors of `group` with those parts that differ between `before` and `after`. Empty if none does.
Tensors with_changes(const TensorGroup& group, const Mapping& mapping, const TensorsByName& before,
                     const TensorsByName& after) {
    const Rule& rule = *group.match.rule;
    PartGrid grid = mapping.take_apart(rule, native_tensors(group, mapping));
    bool has_changed = false;
    for (std::size_t cell = 0; cell < grid.cells.size(); ++cell) {
        for (std::size_t number = 0; number < grid.cells[cell].size(); ++number) {
            const std::string name = Mapping::hf_name(group.match, grid, cell, number);
            const Tensor& old = before.at(name);
            const auto edited = after.find(name);
            if (edited == after.end() || edited->second.source == old.source) continue;
            has_changed = true;
            Tensor& part = grid.cells[cell][number];
            const Tensor& fresh = edited->second;
            const bool keeps_padding = rule.is_padded && !fresh.shape.empty() && fresh.shape[0] < part.shape[0];
            part = keeps_padding ? overlaid(part, fresh, Dims(part.shape.size(), 0)) : fresh;
        }
    }
    return has_changed ? mapping.put_together(rule, grid) : Tensors();
}

/// Puts the changes into `base`, whose weights are in `groups`. Returns the rows that its vocabulary had.
std::int64_t take_changes(Checkpoint& base, std::span<const TensorGroup> groups, const Mapping& mapping,
                          const TensorsByName& before, const TensorsByName& after) {
    std::int64_t padded_rows = 0;
    TensorsByName changed;
    for (const TensorGroup& group : groups) {
        if (group.match.rule == nullptr) continue;
        if (group.match.rule->is_padded) padded_rows = group.first().shape[0];
        const Tensors made = in_context(fmt::format("'{}'", group.first().name),
                                        [&] { return with_changes(group, mapping, before, after); });
        for (std::size_t part = 0; part < made.size(); ++part) {
            changed.emplace(group.members.at({Dims(), part})->name, made[part]);
        }
    }
    for (Tensor& native : base.tensors) {
        const auto fresh = changed.find(native.name);
        if (fresh == changed.end()) continue;
        native = {native, fresh->second.dtype, fresh->second.shape, fresh->second.source, {}};
    }
    return padded_rows;
}

const Tensor* vocabulary_tensor_in(std::span<const Tensor> tensors) {
    const auto found = std::ranges::find_if(tensors, [](const Tensor& tensor) {
        return tensor.shape.size() == 2 && role_of(tensor.name) == Role::model && is_vocabulary_tensor(tensor.name);
    });
    return found != tensors.end() ? &*found : nullptr;
}

/// The trainer's form of a tensor that the edit added, such as an output layer that is no longer tied.
Tensor added_tensor(const Tensor& tensor, const Mapping& mapping, const Checkpoint& base) {
    const auto found = mapping.match(Side::hf, tensor.name);
    if (!found || found->rule->hf.size() > 1 || found->rule->native.size() != 1 || !found->indices.empty()) {
        throw Error(ErrorKind::unsupported, "'{}' has no place among the names of the recipe {}", tensor.name,
                    mapping.recipe().name);
    }
    Tensor added = mapping.put_together(*found->rule, {{}, {Tensors(1, tensor)}}).front();
    std::string wrapper;
    for (const Tensor& sibling : base.tensors) {
        const auto known = mapping.match(Side::native, sibling.name);
        if (!known || known->is_state || !known->rule->is_padded || sibling.shape.empty()) continue;
        wrapper = known->wrapper;
        if (found->rule->is_padded && !added.shape.empty()) {
            added = resized(added, 0, std::max(added.shape[0], sibling.shape[0]));
        }
    }
    added.rename(wrapper + mapping.native_name(*found, 0));
    return added;
}

/// Gives a vocabulary of `size` tokens the padding that the job which saved `base` would.
void pad_as_saved(Model& model, std::int64_t size) {
    const Checkpoint& base = model.checkpoint;
    const Tensor* embedding = vocabulary_tensor_in(base.tensors);
    if (embedding == nullptr || naming_of(model) != "megatron") return;
    const auto axis = std::ranges::find(base.mesh, "tp", &SavedAxis::name);
    const int tp = axis != base.mesh.end() ? axis->size : 1;
    if (!Settings::of_trainer(base).size({"make_vocab_size_divisible_by"}) && embedding->shape[0] % tp == 0) return;
    pad_vocabulary(model, tp, size);
}

/// Cuts the tensors of `base` as they were in `saved`, and an added output layer as the embedding is.
void keep_cuts(Checkpoint& base, std::span<const Tensor> saved) {
    const Tensor* embedding = vocabulary_tensor_in(saved);
    for (std::size_t i = 0; i < base.tensors.size(); ++i) {
        Tensor& tensor = base.tensors[i];
        const Tensor* model = i < saved.size() ? &saved[i] : embedding;
        if (model != nullptr && model->shape.size() == tensor.shape.size()) tensor = cut_like(tensor, *model);
    }
}

/// Makes the settings and the padding of `base` agree with an embedding that grew and an output layer that was added.
void follow_vocabulary(Model& base, const TensorsByName& before, const TensorsByName& after, std::int64_t rows) {
    const auto old = before.find("model.embed_tokens.weight");
    const auto fresh = after.find("model.embed_tokens.weight");
    const bool has_grown = old != before.end() && fresh != after.end() && old->second.shape != fresh->second.shape;
    const bool is_untied = after.contains("lm_head.weight") && !before.contains("lm_head.weight");
    if (is_untied) megatron::edit_args(base.checkpoint, {{"untie_embeddings_and_output_weights", true, true}});
    if (has_grown) {
        const std::int64_t tokens = fresh->second.shape[0];
        megatron::edit_args(base.checkpoint,
                            {{"vocab_size", tokens, true}, {"padded_vocab_size", std::max(rows, tokens), true}});
        pad_as_saved(base, tokens);
    }
    if (is_untied || has_grown) base.follow_settings();
}

}  // namespace

Model edit_as_hf(Model model, const std::function<Model(Model)>& edit, const Translation& how) {
    const std::string naming = naming_of(model);
    if (how.recipe.empty() && (naming.empty() || naming == "hf")) return edit(std::move(model));

    Checkpoint& base = model.checkpoint;
    if (how.recipe.empty()) require_same_model(model);
    const Mapping mapping = Mapping::for_reading(
        how.recipe.empty() ? detect_recipe(model, naming, Side::native) : Recipe::load(how.recipe, *model.families),
        model);

    Checkpoint weights = base;
    std::erase_if(weights.tensors, [](const Tensor& tensor) { return role_of(tensor.name) != Role::model; });
    Model hf{weights, model.families, model.config, model.family};
    // A size beyond the base's rows can only be that of the edited vocabulary.
    Translation of_base = how;
    const Tensor* embedding = vocabulary_tensor_in(base.tensors);
    if (embedding != nullptr && how.vocab_size > embedding->shape[0]) of_base.vocab_size.reset();
    Lineage lineage;
    const RecipePass pass{mapping, of_base, lineage};
    in_context(base.label, [&] {
        pass.to_hf(hf.checkpoint);
        require_fitting_shapes(hf.checkpoint, mapping, model.config.label());
    });
    hf.checkpoint.notices.clear();
    const TensorsByName before = tensors_by_name(hf.checkpoint);
    const Checkpoint edited = edit(std::move(hf)).checkpoint;
    const TensorsByName after = tensors_by_name(edited);

    const std::vector<Tensor> saved = base.tensors;
    const std::int64_t padded_rows = take_changes(base, pass.groups_of(weights, Side::native), mapping, before, after);
    for (const Tensor& tensor : edited.tensors) {
        if (!before.contains(tensor.name)) base.tensors.push_back(added_tensor(tensor, mapping, base));
    }
    base.side_files = edited.side_files;
    base.notices.insert(base.notices.end(), edited.notices.begin(), edited.notices.end());
    model.follow_settings();
    follow_vocabulary(model, before, after, padded_rows);
    keep_cuts(base, saved);
    return model;
}

}  // namespace shardwright::recipes
