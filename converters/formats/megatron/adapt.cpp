#include "converters/formats/megatron/adapt.h"

#include <algorithm>

#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/dist_names.h"
#include "converters/formats/megatron/fused_parts.h"
#include "converters/formats/megatron/kept_state.h"
#include "converters/formats/megatron/layout_settings.h"
#include "converters/formats/megatron/local_names.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/run_config.h"
#include "converters/formats/megatron/target_step.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"
#include "converters/model/trainer_settings.h"
#include "core/checkpoint/role.h"
#include "core/layout/model_outline.h"

namespace shardwright::megatron {
namespace {

/// A model whose settings do not say whether it has Transformer Engine's layers gets those of the save that it is to be
/// like, if its keys suit them.
void follow_implementation(Checkpoint& checkpoint, const ConversionOptions& options) {
    if (!options.like || checkpoint.settings.plain().find("transformer_impl")) return;
    const Value like = args_of(*options.like);
    const bool has_choice = find_weight_ending(checkpoint, "pre_mlp_layernorm.weight") == nullptr &&
                            find_weight_ending(checkpoint, "final_norm.weight") == nullptr;
    if (has_choice && like.plain().find("transformer_impl") && !LayerSpec::of(like).has_fused_norms) {
        edit_args(checkpoint, {{"transformer_impl", std::string("local"), true}});
    }
}

}  // namespace

bool is_read_as_megatrons(const Checkpoint& checkpoint) {
    return checkpoint.format.starts_with("megatron-");
}

int saved_tp(const Checkpoint& checkpoint) {
    return size_in(checkpoint.settings, "tensor_model_parallel_size").value_or(1);
}

void take_settings(Checkpoint& checkpoint) {
    checkpoint.settings = args_of(checkpoint);
    take_settings_from(checkpoint, run_config_name, "model");
}

void take_megatrons_names(Checkpoint& checkpoint, std::string_view target) {
    take_settings(checkpoint);
    if (checkpoint.format == "megatron-legacy" && target != checkpoint.format) {
        transform_with_state(checkpoint, [](Checkpoint& weights) { split_mixer_parts(weights, saved_tp(weights)); });
    }
    if (is_read_as_megatrons(checkpoint)) return;
    if (!has_megatrons_names(checkpoint)) {
        throw Error(ErrorKind::usage,
                    "{} has no tensor named as in a Megatron model, such as 'decoder.layers.mlp.linear_fc1.weight', so "
                    "Megatron could not load it as {}. Translate its names with --recipe or --rename, or use --to dcp.",
                    checkpoint.label, target);
    }
    const bool is_fsdp = is_fsdp_step(checkpoint);
    if (is_fsdp) leave_out_rank_state(checkpoint);
    strip_model_prefix(checkpoint);
    // With its metadata, a save of torch_dist keeps the names that the metadata calls for.
    const bool keeps_halves = !is_fsdp && has_entry(checkpoint, [](const std::string& name) {
        return name.starts_with("content_metadata");
    }) && has_entry(checkpoint, [](const std::string& name) { return name.ends_with("linear_fc1.weight_w"); });
    if (!keeps_halves) {
        transform_with_state(checkpoint, [](Checkpoint& weights) {
            join_gated_halves(weights);
            split_mixer_parts(weights, saved_tp(weights));
            stack_layers(weights);
        });
    }
    // A state dict has one for each layer, under names that are gone now.
    leave_out(checkpoint, "a module's extra state, which Megatron makes anew", Omission::Kind::redundant,
              [](const std::string& name) { return name.ends_with("._extra_state"); });
}

void keep_to_torch_dist(Checkpoint& checkpoint) {
    const auto is_a_ranks_optimizer = [](const std::string& name) {
        return is_optimizers(name) && is_of_a_rank_folder(name);
    };
    if (std::ranges::any_of(checkpoint.tensors, is_a_ranks_optimizer, &Tensor::name)) {
        const Diagnostic* unproven = find_code(checkpoint.notices, "unproven-state");
        leave_out(checkpoint, unproven != nullptr ? std::string(unproven->text) : "it is kept rank by rank",
                  Omission::Kind::lost, goes_with_optimizer);
    }
    leave_out(checkpoint, "the RNG state of mp_rank folders, so training starts from fresh seeds",
              Omission::Kind::asked,
              [](const std::string& name) { return is_of_a_rank_folder(name) && is_rng_state(name); });
    leave_out(checkpoint, "bound to the source's ranks, and made anew", Omission::Kind::redundant,
              [](const std::string& name) { return is_of_a_rank_folder(name) && name.starts_with("rerun_state"); });
    leave_out(checkpoint, "the state of one mp_rank folder, which torch_dist keeps in another form",
              Omission::Kind::lost, is_of_a_rank_folder);
    leave_out(
        checkpoint, "what a selection left of an object, which Megatron could not load", Omission::Kind::lost,
        [](const std::string& name) { return name.find("/shard_") != std::string::npos && !is_object_name(name); });
    leave_out(checkpoint, "superseded by common.pt", Omission::Kind::redundant,
              [](const std::string& name) { return name.starts_with("common_state/shard_"); });
    if (checkpoint.format == "megatron-zarr" || checkpoint.format == "nemo") wrap_zarr_objects(checkpoint);
}

SharedSource moved_into(std::string_view folder, const SharedSource& file) {
    return range_source(ByteRange::all_of(file), fmt::format("{}/{}", folder, file->name()), file->label());
}

std::int64_t layers_of(const Checkpoint& checkpoint) {
    return outline_of(checkpoint, usual_rules()).layer_count;
}

std::int64_t embedding_rows(const Checkpoint& checkpoint) {
    const auto embedding = std::ranges::find_if(checkpoint.tensors, [](const Tensor& tensor) {
        return tensor.name.ends_with("embedding.word_embeddings.weight") && role_of(tensor) == Role::model;
    });
    return embedding == checkpoint.tensors.end() || embedding->shape.empty() ? 0 : embedding->shape[0];
}

void follow_layout(Checkpoint& checkpoint, const Mesh& mesh) {
    const std::vector<Setting> changes = settings_for(checkpoint, mesh);
    update_args(checkpoint, changes);
    update_run_config(checkpoint, changes);
}

Model model_in(const Checkpoint& checkpoint, const ConversionOptions& options) {
    return options.described ? options.described->with(checkpoint) : Model::of(checkpoint);
}

Checkpoint adapt_dist(Checkpoint checkpoint, ConversionOptions& options) {
    take_megatrons_names(checkpoint, "megatron-dist");
    keep_to_torch_dist(checkpoint);
    if (options.layout) renew_model_space_state(checkpoint);
    follow_implementation(checkpoint, options);
    add_extra_states(checkpoint);
    if (has_entry(checkpoint, [](const std::string& name) { return name.ends_with("linear_fc1.weight_w"); })) {
        add_unless_present(checkpoint, "content_metadata", [](ValueBuilder& builder) {
            return builder.dict({{"singleton_local_shards", ValueBuilder::boolean(true)}});
        });
    }
    // Boxes that were another model's, as after a change of names, suit no layout of Megatron's.
    const bool has_own_boxes = is_read_as_megatrons(checkpoint) || checkpoint.format == "nemo" ||
                               size_in(checkpoint.settings, "tensor_model_parallel_size");
    if (!options.layout && !options.like && !has_own_boxes) {
        options.layout = layout_for(model_in(checkpoint, options), Mesh());
    }
    if (options.layout) chain_optimizers_for(checkpoint, options.layout->mesh);
    describe_target(checkpoint, options, {}, dist_format);
    report_unused_state(checkpoint);
    move_side_files_into_step(checkpoint);
    return checkpoint;
}

}  // namespace shardwright::megatron
