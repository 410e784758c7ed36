#include "converters/api/pipeline.h"

#include <algorithm>
#include <utility>

#include "converters/api/adapters.h"
#include "converters/api/step_target.h"
#include "converters/model/tokenizer.h"
#include "converters/shardwright.h"
#include "converters/trainers/paths.h"
#include "converters/transforms/optimizer/masters.h"
#include "converters/transforms/quantize/cast_model.h"
#include "converters/transforms/translate/conventions.h"
#include "converters/transforms/translate/hf_export.h"
#include "converters/transforms/translate/hf_like.h"
#include "converters/transforms/translate/hf_selection.h"
#include "converters/transforms/translate/megatron_args.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::api {
namespace {

/// A model that is published in float8 is trained in bfloat16.
std::shared_ptr<const Model> open_filler(const std::filesystem::path& path, const Model& trained) {
    Model base = Model::of(open_checkpoint(path), trained.families);
    base.checkpoint.require_sound();
    if (has_quantized_weights(base.checkpoint) && !has_quantized_weights(trained.checkpoint)) {
        cast_model(base, DType::bfloat16);
    }
    return std::make_shared<const Model>(std::move(base));
}

/// The weights of `part` under their own names, with `config` and with what a selection has left out of them.
Checkpoint as_own_model(const Checkpoint& step, const StepPart& part, const SharedSource& config) {
    const std::string prefix = part.root + ".";
    Checkpoint own;
    own.format = part.format;
    own.label = step.label;
    own.side_files = {range_source(ByteRange::all_of(config), "config.json", config->label())};
    for (const Tensor& tensor : step.tensors) {
        if (tensor.name.starts_with(prefix)) own.tensors.emplace_back(tensor).rename(tensor.name.substr(prefix.size()));
    }
    for (const Omission& omission : step.omissions) {
        for (const std::string& name : omission.names) {
            if (name.starts_with(prefix)) {
                omit(own.omissions, omission.reason, name.substr(prefix.size()), omission.kind);
            }
        }
    }
    return own;
}

/// Has the config.json of each model of a step follow that model's layers.
void follow_selection_by_model(Model& model, recipes::Lineage renamed, bool keeps_further_models) {
    Checkpoint& step = model.checkpoint;
    for (const StepPart& part : step.parts) {
        const SharedSource config = side_file(step, part.path + "config.json");
        if (part.kind != StepPart::Kind::weights || !part.is_root_added || !config) continue;
        const std::string prefix = part.root + ".";
        recipes::Lineage within;
        std::erase_if(renamed, [&](const auto& entry) {
            if (!entry.first.starts_with(prefix) || !entry.second.front().starts_with(prefix)) return false;
            within[entry.first.substr(prefix.size())] = {entry.second.front().substr(prefix.size())};
            return true;
        });
        if (!keeps_further_models) continue;
        Model further = Model::of(as_own_model(step, part, config), model.families);
        recipes::follow_selection(further, within);
        if (find_code(further.checkpoint.notices, recipes::layers_dropped) != nullptr) {
            const SharedSource edited = side_file(further.checkpoint, "config.json");
            set_side_file(step, range_source(ByteRange::all_of(edited), config->name(), edited->label()));
        }
        // An export would take the notes to be about the first model.
        std::ranges::copy_if(further.checkpoint.notices, std::back_inserter(step.notices),
                             [](const Diagnostic& notice) { return notice.severity != Severity::note; });
    }
    recipes::follow_selection(model, renamed);
}

}  // namespace

Pipeline::Pipeline(Model opened, InputRequest input, std::optional<DType> dtype, const EngineOptions& engine)
    : model_(std::move(opened)), input_(std::move(input)), dtype_(dtype), engine_(engine) {
    if (input_.hf_assets.empty()) input_.hf_assets = input_.fill_from;
    input_.hf_assets = runs::snapshot_at(input_.hf_assets);
}

Model Pipeline::for_reading() && {
    add_assets();
    merge_adapters();
    if (merge_) {
        merge_->probe_effect();
        model_.checkpoint.notices.push_back(note("merged", "Merged {} into {}; `shardwright merge` reports on each.",
                                                 counted(input_.adapters.size(), "adapter"),
                                                 counted(merge_->plan.weights.size(), "tensor")));
        append(model_.checkpoint.notices, merge_->plan.notices);
    }
    select_and_rename(nullptr);
    translate(nullptr, nullptr);
    return std::move(model_);
}

Model Pipeline::for_target(const Format& format, const ConversionOptions& options, Provenance& provenance) {
    const recipes::Conventions conventions = recipes::conventions_of(format.name);
    imply_names(format);
    imply_jax_names(format, options.like.get());
    imply_names_of_run(format, options.like.get());
    if (conventions.holds_only_weights) keep_weights_for(format);

    add_assets();
    take_master_weights();
    const std::optional<Model> unmerged = input_.adapters.empty() ? std::nullopt : std::optional(model_);
    merge_adapters();
    if (merge_) merge_->narrow_to(select(model_.checkpoint, input_.selection));
    // A recipe cannot rearrange a quantised weight, so that is turned into plain numbers beforehand.
    if (input_.translation().changes_names() && has_quantized_weights(model_.checkpoint)) cast();

    const optimizer::Route route{format.name,
                                 options.like.get(),
                                 input_.selection,
                                 input_.renaming,
                                 input_.translation(),
                                 input_.allow,
                                 unmerged ? &*unmerged : nullptr};
    Model whole = std::exchange(model_, {});
    optimizer::Transformed result =
        optimizer::carry_state(std::move(whole), route, [&](Model model, const optimizer::Pass& pass) {
            Pipeline stages(std::move(model), input_, pass.is_cast ? dtype_ : std::nullopt, engine_);
            if (pass.lacks_state) stages.input_.allow.emplace_back(pattern_unmatched.name());
            stages.quantity_ = pass.quantity;
            return std::move(stages).transformed(format, options);
        });
    model_ = std::move(result.model);
    provenance.lineage() = std::move(result.lineage);

    provenance.hand_over(model_.checkpoint);
    if (options.layout && !conventions.updates_its_layout) {
        recipes::update_layout(model_, options.layout->mesh);
    }
    if (conventions.holds_only_weights) recipes::export_to_hf(model_);
    return std::move(model_);
}

optimizer::Transformed Pipeline::transformed(const Format& format, const ConversionOptions& options) && {
    const bool changes_names = input_.translation().changes_names();
    recipes::Lineage lineage;
    select_and_rename(&lineage);
    follow_selection_by_model(model_, lineage, !changes_names);
    model_.checkpoint.require_sound();
    if (changes_names) keep_one_model(model_.checkpoint);
    translate(&lineage, options.like, format.name);
    fit_vocabulary(format, options);
    cast();
    if (options.like && format.name == "dcp" && input_.renaming.rules.empty()) {
        recipes::take_names_like(model_, *options.like, lineage);
    }
    return {std::move(model_), std::move(lineage)};
}

void Pipeline::imply_names(const Format& format) {
    const std::string_view implied = recipes::conventions_of(format.name).names;
    // A format that only wraps Megatron's names takes those of an unknown model as they are.
    const bool wraps =
        recipes::conventions_of(format.name).wraps_megatrons_names && model_.checkpoint.format != format.name;
    if (wraps && !input_.translation().changes_names() && std::ranges::count(input_.allow, "not-nemo-names") == 0) {
        const bool has_config = !input_.hf_assets.empty() || side_file(model_.checkpoint, "config.json");
        const std::string naming = recipes::naming_of(model_);
        if (naming == "megatron" || (!naming.empty() && has_config)) input_.names = "megatron";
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
    if (model_.checkpoint.format != format.name || !input_.recipe.empty()) input_.names = implied;
}

/// An NNX model may have any names, so only a family that the trainer is known to have gets the trainer's.
void Pipeline::imply_jax_names(const Format& format, const Checkpoint* like) {
    const bool is_renamed = input_.translation().changes_names() || !input_.renaming.rules.empty();
    if (is_renamed || model_.family == nullptr || (format.name != "tunix" && format.name != "orbax")) return;
    const auto is_jax = [](const std::string& naming) { return naming == "maxtext" || naming == "tunix"; };
    std::string wanted = like != nullptr ? recipes::naming_of(*like, *model_.families) : "";
    if (!is_jax(wanted)) wanted = format.name;
    const std::string present = recipes::naming_of(model_);
    // MaxText's fine-tuning saves its own names in Tunix's steps.
    if (present.empty() || (is_jax(present) && like == nullptr) || present == wanted) return;
    if (is_jax(wanted) && model_.family->section(wanted).is_object()) input_.names = wanted;
}

/// A job of PyTorch's that is to resume the target needs the weights under its own framework's names.
void Pipeline::imply_names_of_run(const Format& format, const Checkpoint* like) {
    const bool is_renamed = input_.translation().changes_names() || !input_.renaming.rules.empty();
    if (is_renamed || like == nullptr || format.name != "dcp" || like->format != "dcp") return;
    if (optimizer::form_of(*like) == nullptr) return;
    std::string wanted = recipes::naming_of(*like, *model_.families);
    const std::string present = recipes::naming_of(model_);
    // No recipe has the names that transformers gives some families in memory.
    if (wanted.empty() && (present == "megatron" || present == "torchtitan")) wanted = "hf";
    if (!present.empty() && present != wanted && (wanted == "hf" || wanted == "torchtitan")) input_.names = wanted;
}

void Pipeline::take_master_weights() {
    if (!dtype_ || !model_.checkpoint.damage.empty()) return;
    optimizer::take_masters(model_, *dtype_, input_.selection, input_.allow,
                            [](const std::filesystem::path& part) { return open_checkpoint(part); });
}

void Pipeline::add_assets() {
    // A merge adds the assets itself, since it may have to correct them.
    if (!input_.hf_assets.empty() && input_.adapters.empty()) recipes::add_hf_assets(model_, input_.hf_assets);
}

void Pipeline::merge_adapters() {
    if (input_.adapters.empty()) return;
    merge_ = api::merge_adapters(std::move(model_), input_, dtype_, engine_);
    merge_->require_fit();
    model_ = merge_->model;
}

void Pipeline::keep_weights_for(const Format& format) {
    if (std::exchange(input_.selection.weights_only, true)) return;
    input_.selection.why_weights_only = fmt::format("{} holds weights only", format.name);
}

void Pipeline::select_and_rename(recipes::Lineage* lineage) {
    model_.checkpoint = select(std::move(model_.checkpoint), input_.selection);
    drop_files_of_absent_parts(model_.checkpoint);
    std::vector<std::string> selected(lineage != nullptr ? model_.checkpoint.tensors.size() : 0);
    for (std::size_t i = 0; i < selected.size(); ++i) selected[i] = model_.checkpoint.tensors[i].name;
    model_.checkpoint = rename(std::move(model_.checkpoint), input_.renaming);
    model_.naming.reset();
    for (std::size_t i = 0; i < selected.size(); ++i) (*lineage)[selected[i]] = {model_.checkpoint.tensors[i].name};
    // What a pattern was meant for may be among what the damage hides.
    if (model_.checkpoint.damage.empty()) refuse_unmatched_patterns(model_.checkpoint.notices, input_.allow);
}

void Pipeline::translate(recipes::Lineage* lineage, std::shared_ptr<const Checkpoint> like, std::string_view format) {
    recipes::Translation translation = input_.translation();
    translation.added_assets = std::exchange(translation.hf_assets, {});
    translation.like = std::move(like);
    translation.form = format;
    translation.quantity = quantity_;
    if (!input_.fill_from.empty()) translation.filler = open_filler(input_.fill_from, model_);
    translation.tolerates_loose_state = lineage == nullptr;
    recipes::translate(model_, translation, lineage);
    // The args that a recipe made are no weights either.
    if (input_.selection.weights_only) {
        std::erase_if(model_.checkpoint.items, [](const Item& item) { return item.name == "args"; });
    }
}

void Pipeline::fit_vocabulary(const Format& format, const ConversionOptions& options) {
    const auto is_padded_in = [](std::string_view name) { return recipes::conventions_of(name).names == "megatron"; };
    const std::optional<std::int64_t>& size = input_.vocab_size;
    if (!options.layout && !size && (!is_padded_in(format.name) || is_padded_in(model_.checkpoint.format))) return;
    if (recipes::naming_of(model_) != "megatron") {
        if (size) recipes::trim_vocabulary(model_, *size);
        return;
    }
    const auto saved = std::ranges::find(model_.checkpoint.mesh, "tp", &SavedAxis::name);
    const auto stated = recipes::Settings::of_trainer(model_.checkpoint).size({"tensor_model_parallel_size"});
    const int own_tp = saved != model_.checkpoint.mesh.end() ? saved->size : static_cast<int>(stated.value_or(1));
    const int tp = options.layout ? options.layout->mesh.size_of("tp") : own_tp;
    const auto divisor = options.like
                             ? recipes::Settings::of_trainer(*options.like).size({"make_vocab_size_divisible_by"})
                             : std::nullopt;
    recipes::pad_vocabulary(model_, tp, size, divisor);
}

void Pipeline::cast() {
    if (const auto dtype = std::exchange(dtype_, std::nullopt)) cast_model(model_, *dtype);
}

}  // namespace shardwright::api
