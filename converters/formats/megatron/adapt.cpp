#include "converters/formats/megatron/adapt.h"

#include <re2/re2.h>

#include <algorithm>
#include <unordered_set>

#include "converters/formats/megatron/bridge_model.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/dist_names.h"
#include "converters/formats/megatron/fused_parts.h"
#include "converters/formats/megatron/layout_settings.h"
#include "converters/formats/megatron/local_names.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/run_config.h"
#include "converters/formats/megatron/state_file.h"
#include "converters/model/layout/bound_state.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"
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
    const bool is_of_a_rank = layout_dependence_of(name) == LayoutDependence::rank_state;
    return name.starts_with("rng_state.") || (is_of_a_rank && name.find("rng_state") != std::string::npos);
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

/// The format of a step, as `--ckpt-format` names it.
constexpr std::string_view legacy_format = "torch";
constexpr std::string_view dist_format = "torch_dist";
constexpr std::string_view fsdp_format = "fsdp_dtensor";

int saved_tp(const Checkpoint& checkpoint) {
    return size_in(checkpoint.settings, "tensor_model_parallel_size").value_or(1);
}

/// Megatron-FSDP and torch_dist keep these in forms that the other cannot read.
void leave_out_rank_state(Checkpoint& checkpoint) {
    leave_out(checkpoint, "the RNG state of another format of Megatron's, so training starts from fresh seeds",
              Omission::Kind::asked, [](const std::string& name) { return name.starts_with("rng_state"); });
    leave_out(checkpoint, "bound to the source's ranks, and made anew", Omission::Kind::redundant,
              [](const std::string& name) { return name.starts_with("rerun_state_machine"); });
}

std::string saved_format(const Checkpoint& checkpoint) {
    const ValueRef format = checkpoint.settings.plain().find("ckpt_format");
    return format.is(ValueKind::text) ? std::string(format.as_string()) : "";
}

void take_settings(Checkpoint& checkpoint) {
    checkpoint.settings = args_of(checkpoint);
    take_settings_from(checkpoint, run_config_name, "model");
}

bool was_in(const Checkpoint& checkpoint, std::string_view folder) {
    std::string_view label = checkpoint.label;
    if (label.ends_with('/')) label.remove_suffix(1);
    return label.substr(label.rfind('/') + 1) == folder;
}

bool was_released(const Checkpoint& checkpoint) {
    return was_in(checkpoint, "release");
}

/// The job that loads `checkpoint` needs flags unless all of its training state is there.
void add_loading_notices(Checkpoint& checkpoint, std::string_view format) {
    if (!checkpoint.settings) {
        checkpoint.notices.push_back(note("no-args",
                                          "The source does not describe its model, so the target has no args. Recent "
                                          "releases of Megatron load it all the same; 0.15 and older do not."));
    }
    // Only in torch_dist does Megatron look first at what was saved.
    const bool needs_rng = format != dist_format;
    if (step_folder_of(checkpoint) == "release") {
        if (format != fsdp_format || was_released(checkpoint)) return;
        checkpoint.notices.push_back(
            note("job-flags", "Megatron-FSDP asks even a release for training state. Give the job: --finetune"));
        return;
    }
    std::vector<std::string> flags;
    if (!has_entry(checkpoint, is_optimizers)) flags.emplace_back("--no-load-optim");
    if (needs_rng && !has_entry(checkpoint, is_rng_state)) flags.emplace_back("--no-load-rng");
    if (flags.empty()) return;
    Diagnostic notice = note(
        "resume-flags", "The target keeps its iteration but not all training state, so Megatron needs {} to resume it.",
        join(flags, " "));
    // A source that lacked the state needed the same flags.
    for (const Omission& omission : checkpoint.omissions) {
        if (std::ranges::any_of(omission.names, is_optimizers) ||
            (needs_rng && std::ranges::any_of(omission.names, is_rng_state))) {
            notice.severity = Severity::warning;
        }
    }
    checkpoint.notices.push_back(std::move(notice).with({"weights-only", "", "Make a release, which needs no flags"}));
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
void describe_target(Checkpoint& checkpoint, const Mesh* mesh, std::vector<Setting> changes, std::string_view format) {
    const bool is_legacy = format == legacy_format;
    const bool has_optimizer = has_entry(checkpoint, is_optimizers);
    const bool has_rng = has_entry(checkpoint, is_rng_state);
    if (mesh != nullptr) {
        std::ranges::move(settings_for(checkpoint, *mesh), std::back_inserter(changes));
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
    changes.push_back({"ckpt_format", std::string(format)});
    if (format == fsdp_format || saved_format(checkpoint) == fsdp_format) {
        changes.push_back({"use_megatron_fsdp", format == fsdp_format});
    }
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
    if (!is_legacy) add_run_config(checkpoint);
    update_args(checkpoint, changes);
    update_run_config(checkpoint, changes);
    checkpoint.mesh = mesh_of(checkpoint.settings);

    add_unless_present(checkpoint, "checkpoint_version", [](ValueBuilder& builder) { return builder.real(3.0); });
    add_unless_present(checkpoint, "iteration", [](ValueBuilder& builder) { return builder.integer(0); });
    add_loading_notices(checkpoint, format);
}

void move_side_files_into_step(Checkpoint& checkpoint) {
    const std::string step = step_folder_of(checkpoint);
    // The reader of a plain DCP does not open this file.
    const SharedSource state = side_file(checkpoint, train_state_name);
    for (SharedSource& file : checkpoint.side_files) file = moved_into(step, file);
    if (state && step != "release") {
        checkpoint.side_files.push_back(range_source(ByteRange::all_of(state), latest_state_name, state->label()));
    }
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
void take_fsdp_names(Checkpoint& checkpoint, const LayerSpec& spec, int tp) {
    keep_to_torch_dist(checkpoint);
    leave_out(checkpoint, "Megatron-FSDP keeps optimizer state in another form", Omission::Kind::lost,
              goes_with_optimizer);
    leave_out_rank_state(checkpoint);
    leave_out(checkpoint, "what only torch_dist asks for", Omission::Kind::redundant, [](const std::string& name) {
        return name.find("._extra_state") != std::string::npos || name.starts_with("content_metadata");
    });
    join_gated_halves(checkpoint);
    unstack_layers(checkpoint, spec);
    join_mixer_parts(checkpoint, tp);
    if (flag_in(checkpoint.settings, "swiglu") == true) split_gated_halves(checkpoint);
    for (Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) != Role::model) continue;
        tensor.path = {{"model"}, {"module." + tensor.name}};
        tensor.name = name_of(tensor.path);
    }
}

}  // namespace

bool is_fsdp_step(const Checkpoint& checkpoint) {
    static const RE2 weight(R"(model\.(module\.)*(language_model\.)?decoder\.layers\.\d+\..*linear_.*)");
    return checkpoint.format == "dcp" &&
           std::ranges::any_of(checkpoint.tensors,
                               [](const Tensor& tensor) { return RE2::FullMatch(tensor.name, weight); }) &&
           (side_file(checkpoint, run_config_name) || args_of(checkpoint).plain().find("ckpt_format"));
}

void take_megatrons_names(Checkpoint& checkpoint, std::string_view target) {
    take_settings(checkpoint);
    if (checkpoint.format == "megatron-legacy" && target != checkpoint.format) {
        split_mixer_parts(checkpoint, saved_tp(checkpoint));
    }
    if (is_read_as_megatrons(checkpoint)) return;
    if (!has_megatrons_names(checkpoint)) {
        throw Error(ErrorKind::usage,
                    "{} has no tensor named as in a Megatron model, such as 'decoder.layers.mlp.linear_fc1.weight', so "
                    "Megatron could not load it as {}. Translate its names with --recipe or --rename, or use --to dcp.",
                    checkpoint.label, target);
    }
    if (is_fsdp_step(checkpoint)) leave_out_rank_state(checkpoint);
    strip_model_prefix(checkpoint);
    // With its metadata, a save of torch_dist keeps the names that the metadata calls for.
    const bool keeps_halves =
        has_entry(checkpoint, [](const std::string& name) { return name.starts_with("content_metadata"); }) &&
        has_entry(checkpoint, [](const std::string& name) { return name.ends_with("linear_fc1.weight_w"); });
    if (!keeps_halves) {
        join_gated_halves(checkpoint);
        split_mixer_parts(checkpoint, saved_tp(checkpoint));
        stack_layers(checkpoint);
    }
    // A state dict has one for each layer, under names that are gone now.
    leave_out(checkpoint, "a module's extra state, which Megatron makes anew", Omission::Kind::redundant,
              [](const std::string& name) { return name.ends_with("._extra_state"); });
}

std::string step_folder_of(const Checkpoint& checkpoint) {
    const auto item = std::ranges::find(checkpoint.items, "iteration", &Item::name);
    const Value iteration = item == checkpoint.items.end() ? Value() : item->load();
    // Megatron-Bridge saves its imports as iteration 0, which Megatron itself does not.
    const bool counts_from_zero =
        was_in(checkpoint, "iter_0000000") &&
        (std::ranges::any_of(checkpoint.tensors, is_train_state) || side_file_anywhere(checkpoint, train_state_name));
    if (was_released(checkpoint) || !iteration.is(ValueKind::integer) ||
        iteration.as_integer() < (counts_from_zero ? 0 : 1)) {
        return "release";
    }
    return fmt::format("iter_{:07}", iteration.as_integer());
}

std::string tracker_text(const std::string& step_folder) {
    return step_folder == "release"
               ? step_folder
               : step_folder.substr(std::min(step_folder.find_first_not_of("iter_0"), step_folder.size() - 1));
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

Checkpoint adapt_dist(Checkpoint checkpoint, ConversionOptions& options) {
    take_megatrons_names(checkpoint, "megatron-dist");
    keep_to_torch_dist(checkpoint);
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
    if (!options.layout && !options.like && !has_own_boxes) options.layout = layout_for(checkpoint, Mesh());
    describe_target(checkpoint, options.layout ? &options.layout->mesh : nullptr, {}, dist_format);
    report_unused_state(checkpoint);
    move_side_files_into_step(checkpoint);
    return checkpoint;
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
        // The vocabulary is padded for the source's tp.
        if (!options.layout && !options.like) {
            options.layout = layout_for(checkpoint, Mesh::parse(fmt::format("tp={}", saved_tp(checkpoint))));
        }
        const LayerSpec spec = choose_layer_spec(checkpoint, options, changes);
        report_unused_state(checkpoint);
        take_fsdp_names(checkpoint, spec, options.layout ? options.layout->mesh.size_of("tp") : 1);
    }
    describe_target(checkpoint, options.layout ? &options.layout->mesh : nullptr, std::move(changes), format);
    move_side_files_into_step(checkpoint);
    return checkpoint;
}

Checkpoint adapt_legacy(Checkpoint checkpoint, ConversionOptions& options) {
    take_megatrons_names(checkpoint, "megatron-legacy");
    const Mesh mesh = legacy_mesh(checkpoint, options);
    options.layout = layout_for(checkpoint, mesh);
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
    describe_target(checkpoint, &mesh, std::move(changes), legacy_format);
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
