#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/bridge_model.h"
#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/dist_names.h"
#include "converters/formats/megatron/fsdp_optimizer.h"
#include "converters/formats/megatron/fused_parts.h"
#include "converters/formats/megatron/kept_state.h"
#include "converters/formats/megatron/local_names.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/run_config.h"
#include "converters/formats/megatron/target_step.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::megatron {
namespace {

/// The modules that the job has: those of the save that the target is to be like, or else the source's.
LayerSpec choose_layer_spec(const Checkpoint& checkpoint, const ConversionOptions& options,
                            std::vector<Setting>& changes) {
    const Value like = options.like ? args_of(*options.like) : Value();
    const ValueRef args = like.plain().find("transformer_impl") ? like.plain() : checkpoint.settings.plain();
    LayerSpec spec = LayerSpec::of(args);
    if (!args.find("transformer_impl")) {
        spec.has_fused_norms = is_for_transformer_engine(checkpoint);
        spec.has_grouped_experts = spec.has_fused_norms && flag_in(args, "moe_grouped_gemm") != false;
    }
    changes.push_back({"transformer_impl", std::string(spec.has_fused_norms ? "transformer_engine" : "local"), true});
    changes.push_back({"moe_grouped_gemm", spec.has_grouped_experts, true});
    return spec;
}

/// Makes of a checkpoint with the keys of torch_dist the state dict of a model that Megatron-FSDP has wrapped.
void take_fsdp_names(Checkpoint& checkpoint, const LayerSpec& spec, const Mesh& mesh) {
    keep_to_torch_dist(checkpoint);
    renew_model_space_state(checkpoint);
    chain_optimizers_for(checkpoint, mesh);
    leave_out_rank_state(checkpoint);
    leave_out(checkpoint, "what only torch_dist asks for", Omission::Kind::redundant, [](const std::string& name) {
        return name.find("._extra_state") != std::string::npos || name.starts_with("content_metadata");
    });
    transform_with_state(checkpoint, [&](Checkpoint& weights) {
        join_gated_halves(weights);
        unstack_layers(weights, spec);
        join_mixer_parts(weights, mesh.size_of("tp"));
        if (flag_in(weights.settings, "swiglu") == true) split_gated_halves(weights);
    });
    take_fsdp_optimizer(checkpoint);
    for (Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) != Role::model) continue;
        tensor.path = {{"model"}, {"module." + tensor.name}};
        tensor.name = name_of(tensor.path);
    }
}

/// Each expert has tensors of its own, which a job finds wherever they are stored. So `ep` is only for the settings.
void place_experts_as_others(const Checkpoint& checkpoint, Mesh& mesh) {
    const int ep = mesh.size_of("ep");
    const std::optional<int> experts = size_in(checkpoint.settings, "num_experts");
    if (ep == 1 || !experts) return;
    if (*experts % ep != 0) throw Error(ErrorKind::usage, "ep={} does not divide the {} experts", ep, *experts);
    mesh = Mesh(mesh.axes());
}

}  // namespace

bool is_fsdp_step(const Checkpoint& checkpoint) {
    static const RE2 weight(R"(model\.(module\.)*(language_model\.)?decoder\.layers\.\d+\..*linear_.*)");
    return checkpoint.format == "dcp" &&
           std::ranges::any_of(checkpoint.tensors,
                               [](const Tensor& tensor) { return RE2::FullMatch(tensor.name, weight); }) &&
           (side_file(checkpoint, run_config_name) || args_of(checkpoint).plain().find("ckpt_format"));
}

Checkpoint adapt_fsdp(Checkpoint checkpoint, ConversionOptions& options) {
    if (options.layout && options.layout->mesh.size_of("pp") > 1) {
        throw Error(ErrorKind::usage,
                    refusal("fsdp-has-no-pipeline", "A save of Megatron-FSDP cannot have pipeline stages.")
                        .with({"to", "megatron-dist", "Write torch_dist, which can"}));
    }
    std::vector<Setting> changes;
    std::string format(fsdp_format);
    if (is_fsdp_step(checkpoint)) {
        take_settings(checkpoint);
        // With torch's own FSDP the names are others, and they stay.
        if (saved_format(checkpoint) == "torch_dcp") format = "torch_dcp";
        const int tp = options.layout ? options.layout->mesh.size_of("tp") : saved_tp(checkpoint);
        if (tp != saved_tp(checkpoint)) {
            Checkpoint probe = checkpoint;
            split_mixer_parts(probe, std::max(tp, saved_tp(checkpoint)));
        }
    } else {
        take_megatrons_names(checkpoint, "megatron-fsdp");
        if (!checkpoint.settings) {
            throw Error(
                ErrorKind::usage,
                refusal("setting-absent", "{} does not describe its model, and Megatron-FSDP's names depend on that.",
                        checkpoint.label)
                    .with({"hf-assets", "FOLDER", "Take a complete config.json"}));
        }
        // The vocabulary is padded for the source's tp, and the optimizer's groups tell whether experts are apart.
        if (!options.layout && !options.like) {
            std::string mesh = fmt::format("tp={}", saved_tp(checkpoint));
            const int ep = size_in(checkpoint.settings, "expert_model_parallel_size").value_or(1);
            if (ep > 1 && has_entry(checkpoint, is_optimizers)) mesh += fmt::format(",dp={0},ep={0}", ep);
            options.layout = layout_for(model_in(checkpoint, options), Mesh::parse(mesh));
        }
        const LayerSpec spec = choose_layer_spec(checkpoint, options, changes);
        report_unused_state(checkpoint);
        take_fsdp_names(checkpoint, spec, options.layout ? options.layout->mesh : Mesh());
    }
    describe_target(checkpoint, options, std::move(changes), format);
    if (options.layout) place_experts_as_others(checkpoint, options.layout->mesh);
    move_side_files_into_step(checkpoint);
    return checkpoint;
}

}  // namespace shardwright::megatron
