#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/dist_names.h"
#include "converters/formats/megatron/fused_parts.h"
#include "converters/formats/megatron/kept_state.h"
#include "converters/formats/megatron/local_names.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/rank_optimizer.h"
#include "converters/formats/megatron/target_step.h"
#include "converters/model/layout/bound_state.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"

namespace shardwright::megatron {
namespace {

/// The mesh of the mp_rank folders: replicas write none.
Mesh legacy_mesh(const Checkpoint& checkpoint, const ConversionOptions& options) {
    if (options.like && !options.layout) {
        throw Error(ErrorKind::usage, "{} records no mesh, and mp_rank folders need one. Give a --layout.",
                    options.like->label);
    }
    const bool is_trainers = is_read_as_megatrons(checkpoint) || checkpoint.format == "nemo";
    Mesh mesh =
        options.layout ? options.layout->mesh : (is_trainers ? saved_mesh(checkpoint) : std::nullopt).value_or(Mesh());
    if (options.layout && !options.layout->rules.all().empty()) {
        throw Error(ErrorKind::usage, "mp_rank files do not record how tensors are cut, so they cannot take --rules");
    }
    if (mesh.size_of("fsdp") > 1 || mesh.size_of("tp") % mesh.size_of("etp") != 0) {
        throw Error(ErrorKind::usage,
                    "mp_rank folders cannot hold {}: they have no fsdp, and etp must divide tp. Use --to "
                    "megatron-dist.",
                    mesh.text());
    }
    return mesh;
}

/// A rank's optimizer goes by the order of its parameters and groups, which only mp_rank files record.
void keep_optimizer_to_legacy(Checkpoint& checkpoint, const Mesh& mesh) {
    const auto is_a_ranks = [](const std::string& name) { return is_optimizers(name) && is_of_a_rank_folder(name); };
    if (has_entry(checkpoint, is_a_ranks)) return;
    const bool has_order = checkpoint.format == "megatron-legacy" &&
                           find_code(checkpoint.notices, "translated") == nullptr &&
                           find_code(checkpoint.notices, own_groups) == nullptr;
    if (has_order && has_entry(checkpoint, [](const std::string& name) { return StateName::of(name).has_value(); })) {
        chain_optimizers_for(checkpoint, mesh);
        // The reader has added it for torch_dist.
        std::erase_if(checkpoint.items, [](const Item& item) { return item.name == "content_metadata"; });
        return;
    }
    const std::size_t known = checkpoint.notices.size();
    leave_out(checkpoint, "mp_rank files keep optimizer state in the order of a live optimizer", Omission::Kind::lost,
              goes_with_optimizer);
    if (checkpoint.notices.size() == known) return;
    Diagnostic& loss = checkpoint.notices.back();
    loss = Diagnostic(loss).with({"to", "megatron-dist", "Write torch_dist, which keeps it"});
}

/// Leaves out the state that has no place in mp_rank files.
void keep_to_legacy(Checkpoint& checkpoint) {
    // Each file gets empty ones of its own.
    std::erase_if(checkpoint.items, [](const Item& item) {
        if (item.name.find("._extra_state/shard_") == std::string::npos) return false;
        const Value value = item.load();
        return value.is(ValueKind::none) ||
               (value.is(ValueKind::list) && value.size() == 1 && value[0].is(ValueKind::none));
    });
    leave_out(checkpoint, "an object of torch_dist, which mp_rank files cannot hold", Omission::Kind::lost,
              [](const std::string& name) {
                  return name.find("/shard_") != std::string::npos ||
                         (layout_dependence_of(name) == LayoutDependence::rank_state && !is_of_a_rank_folder(name));
              });
}

}  // namespace

Checkpoint adapt_legacy(Checkpoint checkpoint, ConversionOptions& options) {
    take_megatrons_names(checkpoint, "megatron-legacy");
    const Mesh mesh = legacy_mesh(checkpoint, options);
    options.layout = layout_for(model_in(checkpoint, options), mesh);
    keep_optimizer_to_legacy(checkpoint, mesh);
    keep_to_legacy(checkpoint);
    if (checkpoint.format != "megatron-legacy") stack_layers(checkpoint);
    join_mixer_parts(checkpoint, mesh.size_of("tp"));

    std::vector<Setting> changes;
    if (!checkpoint.settings.plain().find("transformer_impl")) {
        changes.push_back({"transformer_impl", std::string("local"), true});
        checkpoint.notices.push_back(
            note("local-names",
                 "The tensors are named for --transformer-impl local. A job with Transformer Engine "
                 "needs --to megatron-dist, which serves both."));
    }
    if (!checkpoint.settings.plain().find("untie_embeddings_and_output_weights")) {
        changes.push_back(
            {"untie_embeddings_and_output_weights", checkpoint.find_tensor("output_layer.weight") != nullptr, true});
    }
    describe_target(checkpoint, options, std::move(changes), legacy_format);
    report_unused_state(checkpoint);
    move_side_files_into_step(checkpoint);
    if (!LayerSpec::of(checkpoint.settings).has_fused_norms) {
        // The local spec has one name for this norm, and torch_dist has two.
        for (Tensor& tensor : checkpoint.tensors) {
            constexpr std::string_view norm = ".pre_mlp_layernorm.";
            const std::size_t at = tensor.name.find(norm);
            if (at != std::string::npos) {
                tensor.rename(std::string(tensor.name).replace(at, norm.size(), ".mlp.linear_fc1.layer_norm_"));
            }
        }
    }
    return checkpoint;
}

}  // namespace shardwright::megatron
