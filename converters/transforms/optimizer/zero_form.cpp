#include "converters/transforms/optimizer/zero_form.h"

#include <algorithm>
#include <array>

#include "converters/model/named_state.h"
#include "converters/transforms/optimizer/pytorch_forms.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::optimizer {
namespace {

/// What tells of the engine and its ranks. Any job has that of its own.
constexpr auto zero_engine_keys = std::to_array<std::string_view>(
    {"checkpoint_parallel_dimensions", "dp_world_size", "ds_autoep_layers", "ds_config", "ds_version", "mp_world_size",
     "num_experts", "skipped_steps", "universal_checkpoint_info", "optimizer.base_optimizer_state_step",
     "optimizer.clip_grad", "optimizer.dynamic_loss_scale", "optimizer.overflow"});

/// With `elastic_checkpoint` no groups are saved. These are then the parameters that have state.
std::vector<std::string> zero_parameters_without_group(const Checkpoint& checkpoint) {
    std::vector<std::string> names;
    const auto is_of_groups = [](const Item& item) { return item.name.find("param_groups") != std::string::npos; };
    if (std::ranges::any_of(checkpoint.items, is_of_groups)) return names;
    for (const Tensor& tensor : checkpoint.tensors) {
        const bool is_state = tensor.path.size() == 4 && tensor.name.starts_with("optimizer.state.");
        if (is_state && tensor.path[3].text == "exp_avg") names.push_back(tensor.path[2].text);
    }
    return names;
}

bool is_zero_save(const Checkpoint& checkpoint) {
    return checkpoint.format == "deepspeed" &&
           (find_named(checkpoint) || !zero_parameters_without_group(checkpoint).empty());
}

State read_elastic_save(Model model, const std::vector<std::string>& names) {
    ValueBuilder builder;
    std::vector<ValueBuilder::Id> texts(names.size());
    std::ranges::transform(names, texts.begin(), [&](const std::string& name) { return builder.text(name); });
    const ValueBuilder::Id group = builder.dict({{"params", builder.list(texts)}});
    Entry entry = entry_after(model.checkpoint, {{"optimizer"}, {"param_groups"}, {"0", true}});
    model.checkpoint.items.push_back(make_item(std::move(entry), std::move(builder).finish(group)));
    State state = pytorch_form.read(model);
    state.notices.push_back(warning("groups-not-saved",
                                    "With elastic_checkpoint, DeepSpeed does not save the learning rate or the other "
                                    "settings of the groups. The job must set them."));
    return state;
}

/// DeepSpeed's own Adam has some of its settings in the config, and may count its steps with the group.
void take_zero_settings(State& state, const Checkpoint& checkpoint) {
    const Values config = Values::of(value_at(checkpoint, "ds_config"));
    const Values optimizer = Values::of(config.find("optimizer"));
    const Values settings = Values::of(optimizer.find("params"));
    const Values schedule = Values::of(config.find("scheduler").plain().find("params"));
    const auto is_false = [](ValueRef flag) { return flag.is(ValueKind::boolean) && !flag.as_boolean(); };
    const Value type = optimizer.find("type");
    const bool is_coupled =
        type.is(ValueKind::text) && lower_case(type.as_string()) == "adam" && is_false(settings.find("adam_w_mode"));
    const std::optional<double> peak =
        schedule.find("warmup_max_lr") ? schedule.number("warmup_max_lr") : settings.number("lr");
    bool is_uncorrected = false;
    for (Values& group : state.groups) {
        if (is_coupled) group.set_boolean("decoupled_weight_decay", false);
        if (peak && !group.find("initial_lr") && !state.scheduler.members().empty()) {
            group.set_real("initial_lr", *peak);
        }
        is_uncorrected = is_uncorrected || is_false(group.find("bias_correction"));
    }
    if (is_uncorrected) {
        state.notices.push_back(state_lost("The run has Adam without bias correction, which other trainers do not."));
    }
    const Value of_elastic = value_at(checkpoint, "optimizer.base_optimizer_state_step");
    for (Parameter& parameter : state.parameters) {
        const Value step = of_elastic ? of_elastic : state.groups[parameter.group].find("step");
        if (!parameter.step && !parameter.moments.empty() && step.is(ValueKind::integer)) {
            parameter.step = step.as_integer();
        }
    }
}

/// Leaves as the run's own what another trainer would miss, and counts the rest as replaced.
void sort_zero_values(State& state, const Checkpoint& checkpoint) {
    std::vector<std::string> spent(zero_engine_keys.begin(), zero_engine_keys.end());
    for (const char* key : {"data_sampler", "lr_scheduler", "random_ltd"}) {
        if (value_at(checkpoint, key).is(ValueKind::none)) spent.emplace_back(key);
    }
    const Value scale = value_at(checkpoint, "optimizer.loss_scaler.cur_scale");
    const Value is_dynamic = value_at(checkpoint, "optimizer.dynamic_loss_scale");
    if (scale && is_dynamic.is(ValueKind::boolean) && !is_dynamic.as_boolean()) {
        spent.emplace_back("optimizer.loss_scaler");
    }

    State::Origin& origin = state.origin;
    std::ranges::copy(spent, std::back_inserter(origin.progress));
    std::erase_if(origin.own, [&](const std::string& name) {
        return std::ranges::any_of(origin.progress, [&](const std::string& root) { return is_within(name, root); });
    });
}

State read_zero_save(const Model& model) {
    const Checkpoint& checkpoint = model.checkpoint;
    const std::vector<std::string> ungrouped = zero_parameters_without_group(checkpoint);
    State state = ungrouped.empty() ? pytorch_form.read(model) : read_elastic_save(model, ungrouped);
    // DeepSpeed's schedulers count from -1.
    if (const Value last = value_at(checkpoint, "lr_scheduler.last_batch_iteration"); last.is(ValueKind::integer)) {
        state.scheduler.set_integer("last_epoch", last.as_integer() + 1);
        state.origin.progress.emplace_back("lr_scheduler");
    }
    take_zero_settings(state, checkpoint);
    sort_zero_values(state, checkpoint);
    const auto is_by_rank = [](const Tensor& tensor) { return tensor.name.starts_with("optimizer.partitions."); };
    if (std::ranges::any_of(checkpoint.tensors, is_by_rank)) {
        state.notices.push_back(state_lost("The state in 'optimizer.partitions' is not tied to the parameters."));
    }
    return state;
}

}  // namespace

const Form zero_form{"DeepSpeed", is_zero_save, read_zero_save, nullptr, nullptr};

}  // namespace shardwright::optimizer
