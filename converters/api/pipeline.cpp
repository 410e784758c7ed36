#include "converters/api/pipeline.h"

#include <algorithm>
#include <utility>

#include "converters/api/adapters.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/quantize/cast_model.h"
#include "converters/transforms/translate/conventions.h"
#include "converters/transforms/translate/megatron_args.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::api {

Pipeline::Pipeline(Checkpoint opened, InputRequest input, std::optional<DType> dtype, const EngineOptions& engine)
    : checkpoint_(std::move(opened)), input_(std::move(input)), dtype_(dtype), engine_(engine) {}

Checkpoint Pipeline::for_reading() && {
    if (input_.translation().changes_names() || input_.vocab_size || !input_.adapters.empty()) {
        recipes::recover_args(checkpoint_);
    }
    describe();
    merge_adapters();
    if (merge_) {
        merge_->probe_effect();
        checkpoint_.notices.push_back(note("merged", "Merged {} into {}; `shardwright merge` reports on each.",
                                           counted(input_.adapters.size(), "adapter"),
                                           counted(merge_->plan.weights.size(), "tensor")));
        append(checkpoint_.notices, merge_->plan.notices);
    }
    select_and_rename(nullptr);
    translate(nullptr);
    return std::move(checkpoint_);
}

Checkpoint Pipeline::for_target(const Format& format, const ConversionOptions& options, Provenance& provenance) {
    const recipes::Conventions conventions = recipes::conventions_of(format.name);
    imply_names(format);
    const bool changes_names = input_.translation().changes_names();

    recipes::recover_args(checkpoint_);
    describe();
    merge_adapters();
    if (merge_) merge_->narrow_to(select(checkpoint_, input_.selection));
    // A recipe cannot rearrange a quantised weight, so that is turned into plain numbers beforehand.
    const auto is_quantized = [](const Tensor& tensor) { return !tensor.quantized_with.empty(); };
    if (changes_names && std::ranges::any_of(checkpoint_.tensors, is_quantized)) cast();
    if (conventions.holds_only_weights) keep_weights_for(format);
    select_and_rename(&provenance.lineage());
    checkpoint_.require_sound();
    translate(&provenance.lineage());
    fit_vocabulary(format, options);
    cast();

    provenance.hand_over(checkpoint_);
    if (conventions.wrap_names != nullptr && changes_names) {
        checkpoint_ = conventions.wrap_names(std::move(checkpoint_));
    }
    if (options.layout && !conventions.updates_its_layout) recipes::update_layout(checkpoint_, options.layout->mesh);
    return std::move(checkpoint_);
}

void Pipeline::imply_names(const Format& format) {
    const std::string_view implied = recipes::conventions_of(format.name).names;
    // A format that only wraps Megatron's names takes any others as they are.
    const bool wraps = recipes::conventions_of(format.name).wrap_names != nullptr && checkpoint_.format != format.name;
    if (wraps && !input_.translation().changes_names() && recipes::naming_of(checkpoint_) == "megatron") {
        input_.names = "megatron";
    }
    if (implied.empty()) return;
    if (!input_.names.empty() && lower_case(trim(input_.names)) != implied) {
        throw Error(ErrorKind::usage,
                    refusal("names-against-format", "{} has the names of {}, so they cannot be those of {}.",
                            format.name, implied, input_.names)
                        .with({"to", "dcp", "Write shards, under any names"})
                        .with({"to", "safetensors", "Write whole tensors, under any names"}));
    }
    // A Megatron save that stays one may hold any model, whether a recipe knows it or not.
    if (checkpoint_.format != format.name || !input_.recipe.empty()) input_.names = implied;
}

void Pipeline::describe() {
    // A merge adds the assets itself, since it may have to correct them.
    if (!input_.hf_assets.empty() && input_.adapters.empty()) recipes::add_hf_assets(checkpoint_, input_.hf_assets);
}

void Pipeline::merge_adapters() {
    if (input_.adapters.empty()) return;
    merge_ = api::merge_adapters(std::move(checkpoint_), input_, dtype_, engine_);
    merge_->require_fit();
    checkpoint_ = merge_->result;
}

void Pipeline::keep_weights_for(const Format& format) {
    if (std::exchange(input_.selection.weights_only, true)) return;
    input_.selection.why_weights_only = fmt::format("{} holds weights only", format.name);
}

void Pipeline::select_and_rename(recipes::Lineage* lineage) {
    checkpoint_ = select(std::move(checkpoint_), input_.selection);
    std::vector<std::string> selected(lineage != nullptr ? checkpoint_.tensors.size() : 0);
    for (std::size_t i = 0; i < selected.size(); ++i) selected[i] = checkpoint_.tensors[i].name;
    checkpoint_ = rename(std::move(checkpoint_), input_.renaming);
    for (std::size_t i = 0; i < selected.size(); ++i) (*lineage)[selected[i]] = {checkpoint_.tensors[i].name};
    // What a pattern was meant for may be among what the damage hides.
    if (checkpoint_.damage.empty()) refuse_unmatched_patterns(checkpoint_.notices, input_.allow);
}

void Pipeline::translate(recipes::Lineage* lineage) {
    recipes::Translation translation = input_.translation();
    translation.added_assets = std::exchange(translation.hf_assets, {});
    translation.tolerates_loose_state = lineage == nullptr;
    checkpoint_ = recipes::translate(std::move(checkpoint_), translation, lineage);
    // The args that a recipe made are no weights either.
    if (input_.selection.weights_only) {
        std::erase_if(checkpoint_.items, [](const Item& item) { return item.name == "args"; });
    }
}

void Pipeline::fit_vocabulary(const Format& format, const ConversionOptions& options) {
    const auto is_padded_in = [](std::string_view name) { return recipes::conventions_of(name).names == "megatron"; };
    const std::optional<std::int64_t>& size = input_.vocab_size;
    if (!options.layout && !size && (!is_padded_in(format.name) || is_padded_in(checkpoint_.format))) return;
    if (recipes::naming_of(checkpoint_) != "megatron") {
        if (size) checkpoint_ = recipes::trim_vocabulary(std::move(checkpoint_), *size);
        return;
    }
    const auto saved = std::ranges::find(checkpoint_.mesh, "tp", &SavedAxis::name);
    const auto stated = recipes::Settings::of_trainer(checkpoint_).size({"tensor_model_parallel_size"});
    const int own_tp = saved != checkpoint_.mesh.end() ? saved->size : static_cast<int>(stated.value_or(1));
    const int tp = options.layout ? options.layout->mesh.size_of("tp") : own_tp;
    const auto divisor = options.like
                             ? recipes::Settings::of_trainer(*options.like).size({"make_vocab_size_divisible_by"})
                             : std::nullopt;
    checkpoint_ = recipes::pad_vocabulary(std::move(checkpoint_), tp, size, divisor);
}

void Pipeline::cast() {
    if (const auto dtype = std::exchange(dtype_, std::nullopt)) {
        checkpoint_ = cast_model(std::move(checkpoint_), *dtype);
    }
}

}  // namespace shardwright::api
