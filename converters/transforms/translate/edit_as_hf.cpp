#include <algorithm>
#include <unordered_map>

#include "converters/formats/megatron/settings.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/family.h"
#include "converters/transforms/translate/hf_config.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/error.h"
#include "core/checkpoint/cut_like.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

using TensorsByName = std::unordered_map<std::string, Tensor>;

TensorsByName by_name(const Checkpoint& checkpoint) {
    TensorsByName tensors;
    for (const Tensor& tensor : checkpoint.tensors) tensors.emplace(tensor.name, tensor);
    return tensors;
}

/// Puts into `native` those of its parts that differ between `before` and `after`.
void take_changes(Tensor& native, const RuleMatch& found, const Heads& heads, const TensorsByName& before,
                  const TensorsByName& after) {
    PartGrid grid = take_apart(*found.rule, native, found.rule->native[found.which].stacked.size(), heads);
    bool has_changed = false;
    for (std::size_t cell = 0; cell < grid.cells.size(); ++cell) {
        for (std::size_t number = 0; number < grid.cells[cell].size(); ++number) {
            const std::string name = part_name(found, grid, cell, number);
            const Tensor& old = before.at(name);
            const auto edited = after.find(name);
            if (edited == after.end() || edited->second.source == old.source) continue;
            has_changed = true;
            Tensor& part = grid.cells[cell][number];
            const Tensor& fresh = edited->second;
            const bool keeps_padding = found.rule->is_padded && !fresh.shape.empty() && fresh.shape[0] < part.shape[0];
            part = keeps_padding ? overlaid(part, fresh, Dims(part.shape.size(), 0)) : fresh;
        }
    }
    if (!has_changed) return;
    Tensor joined = put_together(*found.rule, grid, heads);
    native = {native, joined.dtype, std::move(joined.shape), std::move(joined.source), {}};
}

const Tensor* vocabulary_tensor_in(std::span<const Tensor> tensors) {
    const auto found = std::ranges::find_if(tensors, [](const Tensor& tensor) {
        return tensor.shape.size() == 2 && role_of(tensor.name) == Role::model && is_vocabulary_tensor(tensor.name);
    });
    return found != tensors.end() ? &*found : nullptr;
}

/// The trainer's form of a tensor that the edit added, such as an output layer that is no longer tied.
Tensor added_tensor(const Tensor& tensor, const Recipe& recipe, const Checkpoint& base, const Heads& heads) {
    const auto found = match(recipe, Side::hf, tensor.name);
    if (!found || found->rule->parts.size() > 1 || !found->indices.empty()) {
        throw Error(ErrorKind::unsupported, "'{}' has no place among the names of the recipe {}", tensor.name,
                    recipe.name);
    }
    Tensor added = put_together(*found->rule, {{}, {{tensor}}}, heads);
    std::string wrapper;
    for (const Tensor& sibling : base.tensors) {
        const auto known = match(recipe, Side::native, sibling.name);
        if (!known || known->is_state() || !known->rule->is_padded || sibling.shape.empty()) continue;
        wrapper = known->wrapper;
        if (found->rule->is_padded && !added.shape.empty()) {
            added = resized(added, 0, std::max(added.shape[0], sibling.shape[0]));
        }
    }
    added.rename(wrapper + found->rule->native.front().pattern.filled({}));
    return added;
}

/// Gives a vocabulary of `size` tokens the padding that the job which saved `base` would.
void pad_as_saved(Checkpoint& base, std::int64_t size) {
    const Tensor* embedding = vocabulary_tensor_in(base.tensors);
    if (embedding == nullptr || naming_of(base) != "megatron") return;
    const auto axis = std::ranges::find(base.mesh, "tp", &SavedAxis::name);
    const int tp = axis != base.mesh.end() ? axis->size : 1;
    if (!Settings::of_trainer(base).size({"make_vocab_size_divisible_by"}) && embedding->shape[0] % tp == 0) return;
    base = pad_vocabulary(std::move(base), tp, size);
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
void follow_vocabulary(Checkpoint& base, const TensorsByName& before, const TensorsByName& after, std::int64_t rows) {
    const auto old = before.find("model.embed_tokens.weight");
    const auto fresh = after.find("model.embed_tokens.weight");
    const bool has_grown = old != before.end() && fresh != after.end() && old->second.shape != fresh->second.shape;
    const bool is_untied = after.contains("lm_head.weight") && !before.contains("lm_head.weight");
    if (is_untied) megatron::edit_args(base, {{"untie_embeddings_and_output_weights", true, true}});
    if (!has_grown) return;
    const std::int64_t tokens = fresh->second.shape[0];
    megatron::edit_args(base, {{"vocab_size", tokens, true}, {"padded_vocab_size", std::max(rows, tokens), true}});
    pad_as_saved(base, tokens);
    if (base.format != "nemo") return;
    base.notices.push_back(warning(
        "stale-context",
        "NeMo's context still describes the old vocabulary. Give it the new tokenizer, which has {} tokens.", tokens));
}

}  // namespace

Checkpoint edit_as_hf(Checkpoint base, const std::function<Checkpoint(Checkpoint)>& edit, const Translation& how) {
    const std::string naming = naming_of(base);
    if (how.recipe.empty() && (naming.empty() || naming == "hf")) return edit(std::move(base));
    if (!how.hf_assets.empty()) add_hf_assets(base, how.hf_assets);

    const Settings trainer = Settings::of_trainer(base);
    const Settings config = Settings::of_hf(base);
    if (how.recipe.empty()) require_same_model(Model::of(base));
    const Recipe recipe =
        how.recipe.empty() ? detect_family(base, naming, Side::native, config) : Recipe::load(how.recipe);
    const ModelShape shape = ModelShape::of(trainer, config);

    Checkpoint hf = base;
    std::erase_if(hf.tensors, [](const Tensor& tensor) { return role_of(tensor.name) != Role::model; });
    // A size beyond the base's rows can only be that of the edited vocabulary.
    Translation of_base = how;
    const Tensor* embedding = vocabulary_tensor_in(base.tensors);
    if (embedding != nullptr && how.vocab_size > embedding->shape[0]) of_base.vocab_size.reset();
    Lineage lineage;
    in_context(base.label, [&] {
        RecipePass{recipe, shape, of_base, lineage}.to_hf(hf);
        shape.check(hf);
    });
    hf.notices.clear();
    const TensorsByName before = by_name(hf);
    const Checkpoint edited = edit(std::move(hf));
    const TensorsByName after = by_name(edited);

    const std::vector<Tensor> saved = base.tensors;
    std::int64_t padded_rows = 0;
    for (Tensor& native : base.tensors) {
        const auto found = lineage.contains(native.name) ? match(recipe, Side::native, native.name) : std::nullopt;
        if (!found) continue;
        if (found->rule->is_padded) padded_rows = native.shape[0];
        in_context(fmt::format("'{}'", native.name), [&] { take_changes(native, *found, shape.heads, before, after); });
    }
    for (const Tensor& tensor : edited.tensors) {
        if (!before.contains(tensor.name)) base.tensors.push_back(added_tensor(tensor, recipe, base, shape.heads));
    }
    base.side_files = edited.side_files;
    base.notices.insert(base.notices.end(), edited.notices.begin(), edited.notices.end());
    follow_vocabulary(base, before, after, padded_rows);
    keep_cuts(base, saved);
    return base;
}

}  // namespace shardwright::recipes
