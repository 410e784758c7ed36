#include <algorithm>
#include <unordered_map>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/optimizer_groups.h"
#include "converters/formats/megatron/param_groups.h"
#include "converters/formats/megatron/settings.h"
#include "converters/transforms/optimizer/megatron_form.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::optimizer {
namespace {

bool is_on_in(const Values& group, std::string_view key) {
    const Value value = group.find(key);
    return value.is(ValueKind::boolean) && value.as_boolean();
}

Value text_value(std::string_view text) {
    ValueBuilder builder;
    const ValueBuilder::Id root = builder.text(text);
    return std::move(builder).finish(root);
}

double decay_in(const Values& group) {
    return group.number("weight_decay").value_or(0);
}

double peak_rate_in(const Values& group) {
    return group.number("initial_lr").value_or(group.number("lr").value_or(0));
}

/// Why Megatron's Adam could not go on with `parameter`, or "".
std::string obstacle_for(const Parameter& parameter, const Tensor& weight, const Values& group) {
    const auto has_moment = [&](const char* key) {
        const auto moment = parameter.moments.find(key);
        return moment != parameter.moments.end() && moment->second.shape == weight.shape &&
               kind_of(moment->second.dtype) == NumberKind::floating && width_of(moment->second.dtype) > 1;
    };
    if (parameter.moments.size() != 2 || !has_moment("exp_avg") || !has_moment("exp_avg_sq") || !group.find("betas") ||
        !parameter.values.members().empty()) {
        return fmt::format("The state of '{}' is not Adam's two moments, which are all that Megatron loads.",
                           weight.name);
    }
    // RAdam, too, keeps two moments. Only Adam's groups say whether they are AMSGrad's.
    if (group.find("foreach") && !group.find("amsgrad")) return "The optimizer has Adam's moments, but is not Adam.";
    if (is_on_in(group, "maximize")) return "The optimizer maximizes, and Megatron's does not.";
    if (const Value corrects = group.find("bias_correction"); corrects && !is_on_in(group, "bias_correction")) {
        return "The optimizer makes no bias correction, and Megatron's does.";
    }
    if (decay_in(group) != 0 && group.find("decoupled_weight_decay") && !is_on_in(group, "decoupled_weight_decay")) {
        return "The optimizer adds its weight decay to the gradient, and Megatron's is AdamW.";
    }
    return parameter.step ? "" : fmt::format("The source does not say how many updates '{}' has had.", weight.name);
}

/// A Megatron job makes its groups and its schedule from its flags, and loads only saved ones that match those.
class MegatronWriter {
public:
    MegatronWriter(State state, const Destination& destination, Checkpoint& checkpoint)
        : state_(std::move(state)), checkpoint_(checkpoint), like_(destination.like) {
        std::erase_if(state_.parameters, [](const Parameter& parameter) { return parameter.moments.empty(); });
        for (const Tensor& tensor : checkpoint_.tensors) weights_.emplace(tensor.name, tensor);
    }

    void write() {
        if (!is_adams_state()) return;
        const auto size_of = [&](const Parameter& parameter) {
            const Tensor& weight = weights_.at(parameter.name);
            return std::pair(weight.name.find(".layers.") != std::string::npos, volume(weight.shape));
        };
        main_ = state_.groups[std::ranges::max_element(state_.parameters, {}, size_of)->group];
        step_ = std::ranges::max_element(state_.parameters, {}, &Parameter::step)->step.value_or(0);
        iteration_ = state_.position.step.value_or(step_);
        report_unlike_settings();
        report_untrained();
        find_job();
        if (is_distributed()) flags_.emplace_back("--use-distributed-optimizer");
        const Values schedule = job_ != nullptr ? jobs_schedule() : own_schedule();
        write_groups(schedule.number("min_lr").value_or(0));
        write_tensors();
        add_item("opt_param_scheduler", schedule.dict());
        write_position();
        report_flags();
    }

private:
    bool is_adams_state() {
        std::string obstacle = state_.parameters.empty() ? "The optimizer keeps no moments." : "";
        for (const Parameter& parameter : state_.parameters) {
            if (!obstacle.empty()) break;
            obstacle = obstacle_for(parameter, weights_.at(parameter.name), state_.groups[parameter.group]);
        }
        if (!obstacle.empty()) checkpoint_.notices.push_back(state_lost(obstacle));
        return obstacle.empty();
    }

    void report_unlike_settings() {
        for (const Parameter& parameter : state_.parameters) {
            std::vector<std::string> keys = state_.groups[parameter.group].differences(main_);
            std::erase_if(keys, [](const std::string& key) {
                return key != "lr" && key != "initial_lr" && key != "betas" && key != "eps";
            });
            if (parameter.step != step_) keys.emplace_back("step");
            if (keys.empty()) continue;
            checkpoint_.notices.push_back(state_lost(
                fmt::format("'{}' differs from other weights in {}, which a Megatron job has once for all of them.",
                            parameter.name, quote_some(keys))));
            return;
        }
    }

    /// A job asks for the state of each weight that it trains.
    void report_untrained() {
        std::unordered_map<std::string, Tensor> untrained = weights_;
        for (const Parameter& parameter : state_.parameters) untrained.erase(parameter.name);
        std::vector<std::string> names;
        for (const Tensor& tensor : checkpoint_.tensors) {
            const bool is_buffer =
                tensor.name.ends_with("expert_bias") || kind_of(tensor.dtype) != NumberKind::floating;
            if (role_of(tensor) == Role::model && !is_buffer && untrained.contains(tensor.name)) {
                names.push_back(tensor.name);
            }
        }
        if (names.empty()) return;
        checkpoint_.notices.push_back(warning(
            "job-freezes", "The source has no optimizer state for {}. The job must freeze that, or it cannot load.",
            quote_some(names)));
    }

    /// A save with another rate or decay is of another run, and gives only its layout.
    void find_job() {
        const std::int64_t samples = state_.position.samples.value_or(0);
        if (samples > 0 && iteration_ > 0 && samples % iteration_ == 0) batch_ = samples / iteration_;
        if (like_ == nullptr) return;
        like_args_ = megatrons_job_args(*like_);
        const Values schedule = Values::of(value_at(*like_, "opt_param_scheduler"));
        const std::optional<std::int64_t> batch = megatrons_batch_size(*like_);
        if (schedule.members().empty()) return;
        // A loop that sets the rate by hand saves only the present one.
        if (!main_.find("initial_lr") && schedule.number("max_lr") > peak_rate_in(main_)) {
            main_.set("initial_lr", schedule.find("max_lr"));
        }
        if (batch && schedule.number("max_lr") == peak_rate_in(main_) && schedule.number("end_wd") == decay_in(main_)) {
            job_ = like_;
            batch_ = batch;
            return;
        }
        checkpoint_.notices.push_back(warning("job-differs",
                                              "The schedule of {} is not taken, since the source needs a job with --lr "
                                              "{}, --weight-decay {} and one batch size.",
                                              like_->label, peak_rate_in(main_), decay_in(main_)));
    }

    [[nodiscard]] bool is_distributed() const {
        return megatron::flag_in(like_args_, "use_distributed_optimizer").value_or(true);
    }

    /// 0 where the batch size is not known, which Megatron takes for as many as its own batches make.
    [[nodiscard]] std::int64_t consumed_samples() const {
        return state_.position.samples.value_or(checked_multiply(iteration_, batch_.value_or(0)));
    }

    /// A count of the scheduler's in the run's steps. accelerate steps a scheduler once for each rank.
    [[nodiscard]] std::optional<std::int64_t> scheduled_steps(std::string_view key) const {
        const std::int64_t taken = megatron::count_of(state_.scheduler.find("last_epoch")).value_or(0);
        const std::int64_t pace = step_ > 0 && taken > iteration_ && taken % step_ == 0 ? taken / step_ : 1;
        const std::optional<std::int64_t> count = megatron::count_of(state_.scheduler.find(key));
        return count ? std::optional(*count / pace) : std::nullopt;
    }

    [[nodiscard]] std::int64_t scheduled_samples() const {
        const std::int64_t steps = scheduled_steps("last_epoch").value_or(iteration_);
        return batch_ ? checked_multiply(steps, *batch_) : consumed_samples();
    }

    [[nodiscard]] Values jobs_schedule() const {
        Values schedule = Values::of(value_at(*job_, "opt_param_scheduler"));
        schedule.set_integer("num_steps", scheduled_samples());
        return schedule;
    }

    /// Of PyTorch's schedulers, only that of cosine annealing saves a shape that Megatron has too.
    [[nodiscard]] Values own_schedule() {
        const Values& saved = state_.scheduler;
        const bool is_constant = saved.members().empty() && main_.number("lr") == peak_rate_in(main_);
        const std::optional<std::int64_t> period =
            scheduled_steps("last_epoch") == iteration_ ? scheduled_steps("T_max") : std::nullopt;
        const Value phases = saved.find("_schedulers");
        const bool has_phases = phases.has_members() && phases.plain().size() > 0;
        const Values last = has_phases ? Values::of(phases.plain()[phases.plain().size() - 1]) : saved;
        const double least = last.number("eta_min").value_or(0);

        flags_.push_back(
            fmt::format("--lr {} --min-lr {} --weight-decay {}", peak_rate_in(main_), least, decay_in(main_)));
        if (is_constant) flags_.emplace_back("--lr-decay-style constant");
        if (period) flags_.push_back(fmt::format("--lr-decay-style cosine --lr-decay-iters {}", *period));
        if (batch_) flags_.push_back(fmt::format("--global-batch-size {}", *batch_));
        flags_.emplace_back("--override-opt-param-scheduler");
        is_shape_unknown_ = !is_constant && !period;
        is_position_unknown_ = !is_constant && consumed_samples() == 0;

        // A job that is told to trust a schedule which is not the source's stops at its style.
        const bool is_exact = is_constant || (period && batch_);
        const std::int64_t length = period && batch_ ? checked_multiply(*period, *batch_) : scheduled_samples() + 1;
        Values schedule;
        schedule.set_real("max_lr", peak_rate_in(main_));
        schedule.set_integer("lr_warmup_steps", 0);
        schedule.set_integer("num_steps", scheduled_samples());
        schedule.set("lr_decay_style", text_value(!is_exact ? "unknown" : is_constant ? "constant" : "cosine"));
        schedule.set_integer("lr_decay_steps", length);
        schedule.set_real("min_lr", least);
        schedule.set_real("start_wd", decay_in(main_));
        schedule.set_real("end_wd", decay_in(main_));
        schedule.set("wd_incr_style", text_value("constant"));
        schedule.set_integer("wd_incr_steps", length);
        return schedule;
    }

    [[nodiscard]] Values group_with(double decay_factor, double least_rate) const {
        Values group;
        group.set_real("wd_mult", decay_factor);
        group.set_real("lr_mult", 1);
        for (const char* key : {"is_expert_parallel", "is_decoupled_lr", "is_dsa_indexer"}) {
            group.set_boolean(key, false);
        }
        group.set_boolean("default_config", true);
        group.set_real("max_lr", peak_rate_in(main_));
        group.set_real("min_lr", least_rate);
        group.set_real("lr", main_.number("lr").value_or(0));
        group.set_boolean("bias_correction", true);
        group.set("betas", main_.find("betas"));
        group.set_real("eps", main_.number("eps").value_or(1e-8));
        group.set_real("weight_decay", decay_factor * decay_in(main_));
        group.set_integer("step", step_);
        return group;
    }

    /// The first weight whose decay would change in a job with `args`, if its second group has `vectors_decay`.
    [[nodiscard]] const Parameter* first_misfit(std::span<const Values> groups, ValueRef args,
                                                double vectors_decay) const {
        const auto misfit = std::ranges::find_if(state_.parameters, [&](const Parameter& parameter) {
            const auto axes = unstacked_axes(weights_.at(parameter.name));
            const std::optional<std::size_t> group = megatron::group_of(groups, parameter.name, axes, args);
            return !group ||
                   decay_in(state_.groups[parameter.group]) != (*group == 0 ? decay_in(main_) : vectors_decay);
        });
        return misfit == state_.parameters.end() ? nullptr : &*misfit;
    }

    /// Megatron exempts norms and biases from weight decay, and most of PyTorch's loops do not.
    void fit_decay(std::vector<Values>& groups) {
        const Value args = job_ != nullptr ? like_args_ : Value();
        const Parameter* misfit = first_misfit(groups, args, 0);
        if (misfit == nullptr) return;
        if (first_misfit(groups, args, decay_in(main_)) == nullptr) {
            // The loader finds a group by either key, and the scheduler applies only the first.
            groups.back().erase("wd_mult");
            groups.back().set_real("pre_wd_mult", 0);
            groups.back().set_real("weight_decay", decay_in(main_));
            checkpoint_.notices.push_back(note(
                "job-flags",
                "Norms and biases keep the source's weight decay of {}, which a new Megatron run would not give them.",
                decay_in(main_)));
            return;
        }
        Values for_qk_norms;
        for_qk_norms.set_boolean("apply_wd_to_qk_layernorm", true);
        if (job_ == nullptr && first_misfit(groups, for_qk_norms.dict(), 0) == nullptr) {
            flags_.emplace_back("--apply-wd-to-qk-layernorm");
            return;
        }
        checkpoint_.notices.push_back(state_lost(fmt::format(
            "'{}' has a weight decay of {}, which the Megatron job would not give it beside the others' {}.",
            misfit->name, decay_in(state_.groups[misfit->group]), decay_in(main_))));
    }

    /// Without the distributed optimizer, only a job in 16 bits has master weights.
    [[nodiscard]] bool has_masters() const {
        return is_distributed() || megatron::flag_in(like_args_, "bf16") == true ||
               megatron::flag_in(like_args_, "fp16") == true;
    }

    void write_groups(double least_rate) {
        std::vector<Values> groups{group_with(1, least_rate), group_with(0, least_rate)};
        fit_decay(groups);
        Values inner;
        if (!is_distributed()) {
            Values counter;
            counter.set_integer("common_step", step_);
            inner.set("state", counter.dict());
        }
        Values outer;
        outer.set("optimizer", inner.dict());
        const Value member = megatron::with_groups(has_masters() ? outer.dict() : inner.dict(), groups);
        if (is_distributed()) return megatron::set_reshardable_optimizers(checkpoint_, {member});
        add_item("optimizer", member);
        Values metadata;
        metadata.set_boolean("singleton_local_shards", false);
        metadata.set_boolean("chained_optim_avoid_prefix", true);
        add_item("content_metadata", metadata.dict());
    }

    void write_tensors() {
        std::size_t position = entry_after(checkpoint_, {}).position;
        const auto add = [&](std::string_view kind, const Parameter& parameter, const Tensor& tensor) {
            const Tensor wide = cast(tensor, DType::float32);
            const Entry entry{megatron::state_name(kind, parameter.name), {}, position++};
            checkpoint_.tensors.push_back({entry, wide.dtype, wide.shape, wide.source, {}});
        };
        for (const Parameter& parameter : state_.parameters) {
            if (has_masters()) {
                add(is_distributed() ? "param" : "fp32_param", parameter,
                    parameter.master.value_or(weights_.at(parameter.name)));
            }
            for (const auto& [key, moment] : parameter.moments) add(key, parameter, moment);
        }
    }

    void write_position() {
        Values counts;
        counts.set_integer("iteration", iteration_);
        add_item("iteration", counts.find("iteration"));
        megatron::edit_args(checkpoint_, {{"consumed_train_samples", consumed_samples(), true},
                                          {"use_distributed_optimizer", is_distributed(), true},
                                          {"no_save_optim", false},
                                          {"save_optim", true}});
    }

    void add_item(const std::string& name, ValueRef value) {
        std::erase_if(checkpoint_.items, [&](const Item& item) { return is_within(item.name, name); });
        checkpoint_.items.push_back(make_item(entry_after(checkpoint_, {{name}}), value));
    }

    void report_flags() {
        Diagnostics& notices = checkpoint_.notices;
        const Remedy like_job{"like", "RUN", "Take the schedule, --min-lr and batch size of a save by the job"};
        if (job_ != nullptr) {
            notices.push_back(note("job-flags",
                                   "The job of {} resumes at iteration {}, after {} samples, with its own schedule. "
                                   "The source's rate there is {}.",
                                   job_->label, iteration_, consumed_samples(), main_.number("lr").value_or(0)));
            return;
        }
        if (is_position_unknown_) {
            notices.push_back(note("job-flags",
                                   "Megatron counts its schedule in samples, and the source does not. Give the job, at "
                                   "its first start only: --override-ckpt-iteration {}",
                                   iteration_));
        }
        notices.push_back(note("job-flags", "To resume the optimizer, give the job: {}", join(flags_, " ")));
        if (state_.scheduler.members().empty() && !is_shape_unknown_) {
            notices.push_back(note("job-flags",
                                   "The source records no schedule, so those flags hold its rate of {}. They are wrong "
                                   "for a run whose own code or config changed the rate.",
                                   peak_rate_in(main_))
                                  .with(like_job));
        }
        if (!is_shape_unknown_) return;
        notices.push_back(note("job-flags",
                               "The source does not record the shape of its schedule, so the job must have the same. "
                               "The rate after {} steps is {}.",
                               iteration_, main_.number("lr").value_or(0))
                              .with(like_job));
    }

    State state_;
    Checkpoint& checkpoint_;
    const Checkpoint* like_;
    Value like_args_;
    /// `like_`, if that is a save of the job that is to resume.
    const Checkpoint* job_ = nullptr;
    std::unordered_map<std::string, Tensor> weights_;
    /// The group of the layers' largest weight.
    Values main_;
    std::int64_t step_ = 0;
    std::int64_t iteration_ = 0;
    std::optional<std::int64_t> batch_;
    std::vector<std::string> flags_;
    bool is_shape_unknown_ = false;
    bool is_position_unknown_ = false;
};

}  // namespace

void write_for_megatron(const State& state, const Destination& destination, Model& model) {
    MegatronWriter(state, destination, model.checkpoint).write();
    for (const Tensor& tensor : destination.source->tensors) {
        if (role_of(tensor) != Role::optimizer || !tensor.name.ends_with(".step")) continue;
        omit(model.checkpoint.omissions, "a count of updates, which the target has once in each group", tensor.name,
             Omission::Kind::redundant);
    }
}

}  // namespace shardwright::optimizer
