#include "converters/formats/megatron/adapt.h"

#include <re2/re2.h>

#include <algorithm>
#include <unordered_set>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/dist_names.h"
#include "converters/formats/megatron/local_names.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/settings.h"
#include "converters/model/layout/bound_state.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/checkpoint/value_builder.h"
#include "core/layout/model_outline.h"

namespace shardwright::megatron {
namespace {

bool has_entry(const Checkpoint& checkpoint, const std::function<bool(const std::string&)>& test) {
    return std::ranges::any_of(checkpoint.tensors, test, &Tensor::name) ||
           std::ranges::any_of(checkpoint.items, test, &Item::name);
}

/// Leaves out the entries that `is_left_out` takes by name. Losing training state in that way is a harm.
void leave_out(Checkpoint& checkpoint, std::string_view reason, Omission::Kind kind,
               const std::function<bool(const std::string&)>& is_left_out) {
    std::vector<std::string> state = training_state_in(checkpoint);
    std::erase_if(state, std::not_fn(is_left_out));
    if (!state.empty() && find_code(checkpoint.notices, "state-lost") == nullptr) {
        checkpoint.notices.push_back(
            state_lost(fmt::format("The target would lack {} ({}).", quote_some(state), reason)));
    }
    const auto take = [&](const Entry& entry) {
        if (!is_left_out(entry.name)) return false;
        omit(checkpoint.omissions, reason, entry.name, kind);
        return true;
    };
    std::erase_if(checkpoint.tensors, take);
    std::erase_if(checkpoint.items, take);
}

bool is_optimizers(const std::string& name) {
    return role_of(name) == Role::optimizer;
}

/// The optimizer's state, or that of its learning rate, which is of no use without it.
bool goes_with_optimizer(const std::string& name) {
    return is_optimizers(name) || name == "opt_param_scheduler" || name.starts_with("opt_param_scheduler.");
}

bool is_rng_state(const std::string& name) {
    return layout_dependence_of(name) == LayoutDependence::rank_state && name.find("rng_state") != std::string::npos;
}

bool is_of_a_rank_folder(const std::string& name) {
    return layout_dependence_of(name) != LayoutDependence::none && name.find(".mp_rank_") != std::string::npos;
}

bool is_read_as_megatrons(const Checkpoint& checkpoint) {
    return checkpoint.format.starts_with("megatron-");
}

void add_unless_present(Checkpoint& checkpoint, const std::string& name,
                        const std::function<ValueBuilder::Id(ValueBuilder&)>& make) {
    if (has_entry(checkpoint,
                  [&](const std::string& known) { return known == name || known.starts_with(name + "."); })) {
        return;
    }
    ValueBuilder builder;
    const ValueBuilder::Id value = make(builder);
    checkpoint.items.push_back(make_item({name, {}}, std::move(builder).finish(value)));
}

/// Megatron-FSDP saves the gate and the up projection of SwiGLU apart, as `weight_w` and `weight_v`.
void join_gated_halves(Checkpoint& checkpoint) {
    static const RE2 gate_name(R"((.*\.linear_fc1\.(?:weight|bias)\d*)_w(\..*)?)");
    std::unordered_set<std::string> joined;
    for (Tensor& gate : checkpoint.tensors) {
        std::string start;
        std::string end;
        if (!RE2::FullMatch(gate.name, gate_name, &start, &end) || gate.shape.empty()) continue;
        const Tensor* up = checkpoint.find_tensor(fmt::format("{}_v{}", start, end));
        if (up == nullptr || up->shape != gate.shape || up->dtype != gate.dtype) continue;
        joined.insert(up->name);
        Dims shape = gate.shape;
        shape[0] = checked_multiply(shape[0], 2);
        TensorComposer composer(gate.dtype, shape);
        Dims origin(shape.size(), 0);
        composer.place(gate, Box::whole(gate.shape), origin);
        origin[0] = gate.shape[0];
        composer.place(*up, Box::whole(up->shape), origin);
        gate = std::move(composer).finish(gate);
        gate.rename(start + end);
    }
    std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) { return joined.contains(tensor.name); });
}

void take_megatrons_names(Checkpoint& checkpoint, std::string_view target) {
    checkpoint.settings = args_of(checkpoint);
    if (is_read_as_megatrons(checkpoint)) return;
    if (!has_megatrons_names(checkpoint)) {
        throw Error(ErrorKind::usage,
                    "{} has no tensor named as in a Megatron model, such as 'decoder.layers.mlp.linear_fc1.weight', so "
                    "Megatron could not load it as {}. Translate its names with --recipe or --rename, or use --to dcp.",
                    checkpoint.label, target);
    }
    strip_model_prefix(checkpoint);
    // With its metadata, a save of torch_dist keeps the names that the metadata calls for.
    const bool keeps_halves =
        has_entry(checkpoint, [](const std::string& name) { return name.starts_with("content_metadata"); }) &&
        has_entry(checkpoint, [](const std::string& name) { return name.ends_with("linear_fc1.weight_w"); });
    if (!keeps_halves) {
        join_gated_halves(checkpoint);
        stack_layers(checkpoint);
    }
    // A state dict has one for each layer, under names that are gone now.
    leave_out(checkpoint, "a module's extra state, which Megatron makes anew", Omission::Kind::redundant,
              [](const std::string& name) { return name.ends_with("._extra_state"); });
}

/// The job that loads `checkpoint` needs flags unless all of its training state is there.
void add_loading_notices(Checkpoint& checkpoint, bool is_legacy) {
    if (!checkpoint.settings) {
        checkpoint.notices.push_back(note("no-args",
                                          "The source does not describe its model, so the target has no args. Recent "
                                          "releases of Megatron load it all the same; 0.15 and older do not."));
    }
    if (step_folder_of(checkpoint) == "release") return;
    std::vector<std::string> flags;
    if (!has_entry(checkpoint, is_optimizers)) flags.emplace_back("--no-load-optim");
    if (is_legacy && !has_entry(checkpoint, is_rng_state)) flags.emplace_back("--no-load-rng");
    if (flags.empty()) return;
    Diagnostic notice = note(
        "resume-flags", "The target keeps its iteration but not all training state, so Megatron needs {} to resume it.",
        join(flags, " "));
    // A source that lacked the state needed the same flags.
    for (const Omission& omission : checkpoint.omissions) {
        if (std::ranges::any_of(omission.names, is_optimizers) ||
            (is_legacy && std::ranges::any_of(omission.names, is_rng_state))) {
            notice.severity = Severity::warning;
        }
    }
    checkpoint.notices.push_back(std::move(notice).with({"weights-only", "", "Make a release, which needs no flags"}));
}

bool was_released(const Checkpoint& checkpoint) {
    return (std::filesystem::path(checkpoint.label) / "").parent_path().filename() == "release";
}

/// Megatron passes over state that is not under its own names, and over all state in a release.
void report_unused_state(Checkpoint& checkpoint) {
    static const RE2 own(
        R"(((chained_\d+\.)?optimizer\.(state\.(\w*param|exp_avg\w*|momentum\w*)\.|distributed\.|mp_rank_)|train_state\.).*)");
    if (was_released(checkpoint) || find_code(checkpoint.notices, "state-lost") != nullptr) return;
    const bool is_release = step_folder_of(checkpoint) == "release";
    std::vector<std::string> unused = training_state_in(checkpoint);
    std::unordered_set<std::string_view> items;
    for (const Item& item : checkpoint.items) items.insert(item.name);
    std::erase_if(unused, [&](const std::string& name) {
        if (is_release) return false;
        if (RE2::FullMatch(name, own)) return true;
        return !is_training_file(name) && (is_read_as_megatrons(checkpoint) || items.contains(name));
    });
    if (unused.empty()) return;
    checkpoint.notices.push_back(state_lost(fmt::format(
        "Megatron would not load the training state {}: {}.", quote_some(unused),
        is_release ? "without an iteration of Megatron's the target is a release, which restores no optimizer"
                   : "it keeps that under other names")));
}

/// Makes the common state and the files beside it describe the target. `mesh` is null if the layout stays.
void describe_target(Checkpoint& checkpoint, const Mesh* mesh, std::vector<Setting> changes, bool is_legacy) {
    const bool has_optimizer = has_entry(checkpoint, is_optimizers);
    const bool has_rng = has_entry(checkpoint, is_rng_state);
    if (mesh != nullptr) {
        std::ranges::move(settings_for(*mesh, layers_of(checkpoint)), std::back_inserter(changes));
        if (!is_legacy && !has_megatrons_order(*mesh)) {
            checkpoint.notices.push_back(
                note("rank-order",
                     "Megatron's args cannot record this order of ranks. That affects only which "
                     "file holds a shard, not what loads."));
        }
    } else if (!size_in(checkpoint.settings, "tensor_model_parallel_size") ||
               !size_in(checkpoint.settings, "pipeline_model_parallel_size")) {
        for (const char* name : {"tensor_model_parallel_size", "pipeline_model_parallel_size"}) {
            changes.push_back({name, std::int64_t{size_in(checkpoint.settings, name).value_or(1)}, true});
        }
    }
    changes.push_back({"ckpt_format", std::string(is_legacy ? "torch" : "torch_dist")});
    changes.push_back({"use_dist_ckpt", !is_legacy});
    if (!has_rng) changes.insert(changes.end(), {{"no_save_rng", true, true}, {"save_rng", false}});
    if (!has_optimizer) changes.insert(changes.end(), {{"no_save_optim", true, true}, {"save_optim", false}});
    // Even from a release, Megatron takes the position in the data.
    if (step_folder_of(checkpoint) == "release" && !was_released(checkpoint)) {
        for (const char* name : {"consumed_train_samples", "skipped_train_samples", "consumed_valid_samples"}) {
            changes.push_back({name, std::int64_t{0}});
        }
    }
    // Megatron compares it with the job's, where it is on unless the job turns it off.
    if (!checkpoint.settings.plain().find("add_position_embedding")) {
        changes.push_back({"add_position_embedding", true, true});
    }
    const ValueRef rows = checkpoint.settings.plain().find("padded_vocab_size");
    if (rows.is(ValueKind::integer)) changes.push_back({"padded_vocab_size", rows.as_integer()});
    update_args(checkpoint, changes);
    edit_side_file(checkpoint, run_config_name, [&](const std::string& text) { return update_yaml(text, changes); });
    checkpoint.mesh = mesh_of(checkpoint.settings);

    add_unless_present(checkpoint, "checkpoint_version", [](ValueBuilder& builder) { return builder.real(3.0); });
    add_unless_present(checkpoint, "iteration", [](ValueBuilder& builder) { return builder.integer(0); });
    add_loading_notices(checkpoint, is_legacy);
    report_unused_state(checkpoint);
    const std::string step = step_folder_of(checkpoint);
    for (SharedSource& file : checkpoint.side_files) file = moved_into(step, file);
}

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

/// Leaves out the state that has no place in mp_rank files.
void keep_to_legacy(Checkpoint& checkpoint) {
    const auto is_other_optimizers = [](const std::string& name) {
        return goes_with_optimizer(name) && !is_of_a_rank_folder(name);
    };
    const bool has_own_optimizer =
        has_entry(checkpoint, [](const std::string& name) { return is_optimizers(name) && is_of_a_rank_folder(name); });
    if (!has_own_optimizer) {
        leave_out(checkpoint,
                  "mp_rank files keep optimizer state in the order of a live optimizer; megatron-dist keeps it",
                  Omission::Kind::lost, is_other_optimizers);
    }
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

std::string step_folder_of(const Checkpoint& checkpoint) {
    const auto item = std::ranges::find(checkpoint.items, "iteration", &Item::name);
    const Value iteration = item == checkpoint.items.end() ? Value() : item->load();
    if (was_released(checkpoint) || !iteration.is(ValueKind::integer) || iteration.as_integer() < 1) return "release";
    return fmt::format("iter_{:07}", iteration.as_integer());
}

std::string tracker_text(const std::string& step_folder) {
    return step_folder == "release" ? step_folder : step_folder.substr(step_folder.find_first_not_of("iter_0"));
}

void keep_to_torch_dist(Checkpoint& checkpoint) {
    const auto is_a_ranks_optimizer = [](const std::string& name) {
        return is_optimizers(name) && is_of_a_rank_folder(name);
    };
    if (std::ranges::any_of(checkpoint.tensors, is_a_ranks_optimizer, &Tensor::name)) {
        leave_out(checkpoint,
                  "nothing in mp_rank files maps optimizer state to parameters; Megatron's own --ckpt-convert-format "
                  "can keep it",
                  Omission::Kind::lost, goes_with_optimizer);
    }
    leave_out(checkpoint, "the RNG state of mp_rank folders, so training starts from fresh seeds",
              Omission::Kind::asked,
              [](const std::string& name) { return is_of_a_rank_folder(name) && is_rng_state(name); });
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

Checkpoint adapt_dist(Checkpoint checkpoint, ConversionOptions& options) {
    take_megatrons_names(checkpoint, "megatron-dist");
    keep_to_torch_dist(checkpoint);
    add_extra_states(checkpoint);
    if (has_entry(checkpoint, [](const std::string& name) { return name.ends_with("linear_fc1.weight_w"); })) {
        add_unless_present(checkpoint, "content_metadata", [](ValueBuilder& builder) {
            return builder.dict({{"singleton_local_shards", ValueBuilder::boolean(true)}});
        });
    }
    // Boxes that were another model's, as after a change of names, suit no layout of Megatron's.
    const bool has_own_boxes = is_read_as_megatrons(checkpoint) || checkpoint.format == "nemo" ||
                               size_in(checkpoint.settings, "tensor_model_parallel_size");
    if (!options.layout && !options.like && !has_own_boxes) options.layout = layout_for(checkpoint, Mesh());
    describe_target(checkpoint, options.layout ? &options.layout->mesh : nullptr, {}, false);
    return checkpoint;
}

Checkpoint adapt_legacy(Checkpoint checkpoint, ConversionOptions& options) {
    take_megatrons_names(checkpoint, "megatron-legacy");
    const Mesh mesh = legacy_mesh(checkpoint, options);
    options.layout = layout_for(checkpoint, mesh);
    keep_to_legacy(checkpoint);
    if (checkpoint.format != "megatron-legacy") stack_layers(checkpoint);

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
    describe_target(checkpoint, &mesh, std::move(changes), true);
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
