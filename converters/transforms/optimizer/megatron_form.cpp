#include "converters/transforms/optimizer/megatron_form.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "converters/containers/yaml.h"
#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/param_groups.h"
#include "converters/formats/megatron/settings.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::optimizer {
namespace {

/// Of a group, what only Megatron's scheduler and loader look at, and what belongs to the device that it ran on.
constexpr auto megatrons_group_keys = std::to_array<std::string_view>(
    {"bias_correction", "capturable", "default_config", "end_wd", "is_decoupled_lr", "is_dsa_indexer",
     "is_expert_parallel", "lr_mult", "max_lr", "min_lr", "optimizer", "params", "pre_lr_mult", "pre_mult_lr",
     "pre_mult_wd", "pre_wd_mult", "start_wd", "step", "wd_mult"});

/// verl has the second name for Megatron's scheduler, and NeMo the third for its own.
constexpr auto megatrons_schedulers =
    std::to_array<const char*>({"opt_param_scheduler", "lr_scheduler", "lr_schedulers.0"});

/// Another trainer's counters and config take the place of these. `args` stay, for the way back.
constexpr auto megatrons_progress =
    std::to_array<const char*>({"checkpoint_version", "content_metadata", "global_step", "iteration", "lr_scheduler",
                                "lr_schedulers", "num_floating_point_operations_so_far", "opt_param_scheduler",
                                "optimizer_states", "run_config.yaml", "train_state"});

/// The kind of state and the name of its weight.
std::optional<std::pair<std::string, std::string>> parse_megatrons_state(const std::string& name) {
    static const RE2 state(
        R"((?:chained_\d+\.)?optimizer\.state\.(param|fp32_param|exp_avg|exp_avg_sq|momentum_buffer)\.(.+\..+))");
    std::pair<std::string, std::string> parts;
    return RE2::FullMatch(name, state, &parts.first, &parts.second) ? std::optional(parts) : std::nullopt;
}

bool has_megatrons_state(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.tensors,
                               [](const Tensor& tensor) { return parse_megatrons_state(tensor.name).has_value(); });
}

std::optional<std::int64_t> count_named(const Checkpoint& checkpoint, std::string_view name) {
    const Tensor* tensor = checkpoint.find_tensor(name);
    return tensor != nullptr ? count_in(*tensor) : megatron::count_of(value_at(checkpoint, name));
}

/// Lightning keeps it under the name of the data module's class.
std::optional<std::int64_t> nemos_samples(const Checkpoint& checkpoint) {
    for (const Item& item : checkpoint.items) {
        if (item.name.ends_with("DataModule")) return count_named(checkpoint, item.name + ".consumed_samples");
    }
    return std::nullopt;
}

/// One of Megatron's groups under PyTorch's keys.
Values pytorchs_group(Values group, ValueRef args) {
    if (const auto peak = group.number("max_lr"); peak && !group.find("initial_lr")) {
        group.set_real("initial_lr", *peak * group.number("lr_mult").value_or(1));
    }
    if (group.find("betas") && !group.find("decoupled_weight_decay")) {
        group.set_boolean("decoupled_weight_decay", megatron::flag_in(args, "decoupled_weight_decay").value_or(true));
    }
    for (const std::string_view key : megatrons_group_keys) group.erase(key);
    return group;
}

class MegatronReader {
public:
    explicit MegatronReader(const Checkpoint& checkpoint)
        : checkpoint_(checkpoint), args_(megatrons_job_args(checkpoint)) {}

    State read() && {
        read_groups();
        read_parameters();
        state_.position = megatrons_position(checkpoint_);
        read_scheduler();
        find_own_state();
        return std::move(state_);
    }

private:
    void read_groups() {
        bool scales_loss = false;
        for (const Value& member : megatron::optimizers_in(checkpoint_)) {
            step_ = std::max(step_, megatron::step_in(member));
            scales_loss =
                scales_loss || (member.plain().find("grad_scaler") && megatron::flag_in(args_, "bf16") != true);
            // The first virtual chunk's own optimizer has the same groups as the other chunks'.
            if (!groups_.empty() && !megatron::is_for_experts(member)) continue;
            std::ranges::move(megatron::groups_in(member), std::back_inserter(groups_));
        }
        for (const Values& group : groups_) state_.groups.push_back(pytorchs_group(group, args_));
        if (groups_.empty()) {
            state_.groups.emplace_back();
            state_.notices.push_back(state_lost("The source lacks the optimizer's groups, and so its count of steps."));
        }
        if (!scales_loss) return;
        state_.notices.push_back(warning("state-without-counterpart",
                                         "The job has no counterpart to Megatron's loss scale, and starts that anew."));
    }

    void read_parameters() {
        std::unordered_map<std::string_view, Parameter> by_weight;
        for (const Tensor& tensor : checkpoint_.tensors) {
            if (role_of(tensor) == Role::model) by_weight[tensor.name] = {.name = tensor.name, .step = step_};
        }
        state_.origin.optimizer = {"optimizer"};
        for (const Tensor& tensor : checkpoint_.tensors) {
            if (role_of(tensor) != Role::optimizer) continue;
            const auto parts = parse_megatrons_state(tensor.name);
            const auto parameter = parts ? by_weight.find(parts->second) : by_weight.end();
            if (!parts || parameter == by_weight.end()) {
                throw Error(ErrorKind::unsupported,
                            refusal("state-cannot-follow", "{}: '{}' is the state of none of its weights.",
                                    checkpoint_.label, tensor.name)
                                .with({"weights-only", "", "Leave the training state out"}));
            }
            if (parts->first.ends_with("param")) {
                parameter->second.master = tensor;
            } else {
                parameter->second.moments.emplace(parts->first, tensor);
            }
            if (!is_within(tensor.name, "optimizer")) state_.origin.optimizer.push_back(tensor.name);
        }
        std::set<std::size_t> used;
        for (const Tensor& weight : checkpoint_.tensors) {
            const auto found = by_weight.find(weight.name);
            if (found == by_weight.end() || (found->second.moments.empty() && !found->second.master)) continue;
            const auto group = megatron::group_of(groups_, weight.name, unstacked_axes(weight), args_);
            if (group) used.insert(*group);
            state_.parameters.emplace_back(std::move(found->second)).group = group.value_or(0);
            is_each_placed_ = is_each_placed_ && group;
        }
        report_unknown_groups(used);
    }

    /// Megatron saves no group's members. They do not matter among groups that have the same settings.
    void report_unknown_groups(const std::set<std::size_t>& used) {
        for (const Values& group : state_.groups) {
            const auto is_alike = [&](std::size_t other) { return group.differences(state_.groups[other]).empty(); };
            if (is_each_placed_ ? std::ranges::any_of(used, is_alike) : is_alike(0)) continue;
            state_.notices.push_back(
                state_lost("The optimizer's groups are not those of Megatron's standard rules, and the save does not "
                           "list their members."));
            return;
        }
    }

    void read_scheduler() {
        Values saved;
        for (const char* name : megatrons_schedulers) {
            if (saved.members().empty()) saved = Values::of(value_at(checkpoint_, name));
        }
        if (saved.members().empty()) return;
        const std::optional<std::int64_t> batch = megatrons_batch_size(checkpoint_);
        // It counts samples, and none of a step that an overflow made the optimizer skip.
        const std::int64_t samples = megatron::count_of(saved.find("num_steps")).value_or(0);
        std::optional<std::int64_t> steps = megatron::count_of(saved.find("last_epoch"));
        if (!steps && batch && samples > 0 && samples % *batch == 0) steps = samples / *batch;
        state_.scheduler.set_integer("last_epoch", steps.value_or(state_.position.step.value_or(step_.value_or(0))));

        std::vector<std::string> settings = schedule_in(saved, batch);
        if (batch) settings.push_back(fmt::format("global_batch_size={}", *batch));
        if (const ValueRef limit = args_.plain().find("clip_grad")) settings.push_back("clip_grad=" + describe(limit));
        const std::string_view unit = saved.find("num_steps") && !batch ? "samples" : "steps";
        state_.notices.push_back(note("job-flags",
                                      "The target has the schedule's position, and the job its shape. Give the job "
                                      "the source's, here in {}: {}",
                                      unit, join(settings, " ")));
    }

    /// As "key=value".
    [[nodiscard]] std::vector<std::string> schedule_in(Values saved, std::optional<std::int64_t> batch) const {
        static const RE2 position(R"(_.*|num_steps|last_epoch|base_lrs|verbose)");
        const bool counts_samples = batch && saved.find("num_steps");
        if (saved.number("start_wd") == saved.number("end_wd")) {
            for (const char* key : {"start_wd", "end_wd", "wd_incr_style", "wd_incr_steps"}) saved.erase(key);
        }
        const Values args = Values::of(args_);
        if (args.number("lr_warmup_init") > 0.0) saved.set("lr_warmup_init", args.find("lr_warmup_init"));
        for (const char* key : {"lr_wsd_decay_style", "lr_wsd_decay_iters", "lr_wsd_decay_samples"}) {
            const bool is_given = args.find(key) && !args.find(key).is(ValueKind::none);
            if (is_given && describe(saved.find("lr_decay_style")) == "'WSD'") saved.set(key, args.find(key));
        }
        std::vector<std::string> settings;
        for (const auto& [key, value] : saved.members()) {
            if (RE2::FullMatch(key, position)) continue;
            const std::optional<double> length = key.ends_with("_steps") ? saved.number(key) : std::nullopt;
            settings.push_back(counts_samples && batch && length
                                   ? fmt::format("{}={}", key, *length / static_cast<double>(*batch))
                                   : fmt::format("{}={}", key, describe(value)));
        }
        return settings;
    }

    void find_own_state() {
        State::Origin& origin = state_.origin;
        origin.progress.assign(megatrons_progress.begin(), megatrons_progress.end());
        const auto add = [&](const Entry& entry) {
            const auto holds = [&](const std::string& root) { return is_within(entry.name, root); };
            if (entry.name.find("_extra_state") != std::string::npos || holds("optimizer") || holds("args") ||
                std::ranges::any_of(origin.progress, holds)) {
                return;
            }
            origin.own.push_back(entry.name);
        };
        std::ranges::for_each(checkpoint_.items, add);
        for (const Tensor& tensor : checkpoint_.tensors) {
            if (role_of(tensor) == Role::bookkeeping) add(tensor);
        }
    }

    const Checkpoint& checkpoint_;
    Value args_;
    State state_;
    /// As they were saved.
    std::vector<Values> groups_;
    std::optional<std::int64_t> step_;
    bool is_each_placed_ = true;
};

State read_megatrons_state(const Model& model) {
    return MegatronReader(model.checkpoint).read();
}

bool is_megatrons_format(std::string_view format) {
    return format.starts_with("megatron-") || format == "nemo";
}

}  // namespace

const Form megatron_form{.name = "Megatron",
                         .detect = has_megatrons_state,
                         .read = read_megatrons_state,
                         .is_form_of = is_megatrons_format,
                         .write = write_for_megatron,
                         .keeps_masters = true,
                         .follows_by_name = true};

Value megatrons_job_args(const Checkpoint& checkpoint) {
    Values args = Values::of(megatron::args_of(checkpoint));
    const SharedSource file = side_file(checkpoint, megatron::run_config_name);
    const Value config = file ? read_yaml(*file) : Value();
    for (const char* name : {"optimizer", "scheduler", "train"}) {
        const Values section = Values::of(config.find(name));
        for (const auto& [key, value] : section.members()) {
            if (!args.find(key)) args.set(key, value);
        }
    }
    return args.dict();
}

Position megatrons_position(const Checkpoint& checkpoint) {
    const Value args = megatron::args_of(checkpoint);
    Position position;
    for (const char* name : {"train_state.step", "iteration", "global_step"}) {
        if (!position.step) position.step = count_named(checkpoint, name);
    }
    position.samples = count_named(checkpoint, "train_state.consumed_train_samples");
    if (!position.samples) position.samples = megatron::count_of(args.plain().find("consumed_train_samples"));
    if (!position.samples) position.samples = nemos_samples(checkpoint);
    // To Megatron itself, none means that they were not counted.
    if (position.samples == 0) position.samples.reset();
    const std::optional<std::int64_t> length = megatron::count_of(args.plain().find("seq_length"));
    std::int64_t tokens = 0;
    if (position.samples && length && !__builtin_mul_overflow(*position.samples, *length, &tokens)) {
        position.tokens = tokens;
    }
    return position;
}

std::optional<std::int64_t> megatrons_batch_size(const Checkpoint& checkpoint) {
    const Value args = megatrons_job_args(checkpoint);
    for (const char* name : {"rampup_batch_size", "step_batch_size_schedule"}) {
        if (const ValueRef ramp = args.plain().find(name); ramp && !ramp.is(ValueKind::none)) return std::nullopt;
    }
    if (const auto stated = megatron::count_of(args.plain().find("global_batch_size")); stated > 0) return stated;
    const Position position = megatrons_position(checkpoint);
    const std::int64_t steps = position.step.value_or(0);
    const std::int64_t samples = position.samples.value_or(0);
    return steps > 0 && samples > 0 && samples % steps == 0 ? std::optional(samples / steps) : std::nullopt;
}

std::size_t unstacked_axes(const Tensor& weight) {
    static const RE2 layers(R"((^|\.)(decoder|mtp)\.layers\.\D)");
    const std::size_t stacked = (RE2::PartialMatch(weight.name, layers) ? 1U : 0U) +
                                (weight.name.find(".experts.experts.") != std::string::npos ? 1U : 0U);
    return weight.shape.size() - std::min(stacked, weight.shape.size());
}

}  // namespace shardwright::optimizer
