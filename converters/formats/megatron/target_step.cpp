#include "converters/formats/megatron/target_step.h"

#include <re2/re2.h>

#include <algorithm>
#include <unordered_set>

#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/bridge_model.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/kept_state.h"
#include "converters/formats/megatron/layout_settings.h"
#include "converters/formats/megatron/run_config.h"
#include "converters/formats/megatron/state_file.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::megatron {
namespace {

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
    for (Diagnostic& notice : checkpoint.notices) {
        const bool needs_its_flag = notice.code == "frozen-in-stack" && format == dist_format;
        if (needs_its_flag && has_entry(checkpoint, is_optimizers)) notice.severity = Severity::warning;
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

}  // namespace

std::string saved_format(const Checkpoint& checkpoint) {
    const ValueRef format = checkpoint.settings.plain().find("ckpt_format");
    return format.is(ValueKind::text) ? std::string(format.as_string()) : "";
}

void describe_target(Checkpoint& checkpoint, const ConversionOptions& options, std::vector<Setting> changes,
                     std::string_view format) {
    const Mesh* mesh = options.layout ? &options.layout->mesh : nullptr;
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
    if (!is_legacy) add_run_config(checkpoint, options);
    update_args(checkpoint, changes);
    update_run_config(checkpoint, changes);
    checkpoint.mesh = mesh_of(checkpoint.settings);

    add_unless_present(checkpoint, "checkpoint_version", [](ValueBuilder& builder) { return builder.real(3.0); });
    add_unless_present(checkpoint, "iteration", [](ValueBuilder& builder) { return builder.integer(0); });
    add_loading_notices(checkpoint, format);
}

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

void move_side_files_into_step(Checkpoint& checkpoint) {
    const std::string step = step_folder_of(checkpoint);
    // The reader of a plain DCP does not open this file.
    const SharedSource state = side_file(checkpoint, train_state_name);
    for (SharedSource& file : checkpoint.side_files) file = moved_into(step, file);
    if (state && step != "release") {
        checkpoint.side_files.push_back(range_source(ByteRange::all_of(state), latest_state_name, state->label()));
    }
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

}  // namespace shardwright::megatron
