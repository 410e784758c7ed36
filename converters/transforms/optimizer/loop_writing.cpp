#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "converters/model/expected_tensors.h"
#include "converters/model/named_state.h"
#include "converters/transforms/optimizer/pytorch_forms.h"
#include "converters/transforms/translate/hf_names.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::optimizer {
namespace {

/// The root and the weights' prefix of the source, as the user has renamed them.
NamedLayout renamed_layout(NamedLayout layout, const Destination& destination) {
    const auto renamed = [&](const std::string& start, const std::string& end) {
        Checkpoint probe;
        probe.tensors.emplace_back().name = start + end;
        const std::string name = rename(std::move(probe), destination.renaming).tensors.front().name;
        return name.ends_with(end) ? name.substr(0, name.size() - end.size()) : start;
    };
    if (const std::string root = renamed(name_of(layout.root), ".param_groups"); root != name_of(layout.root)) {
        layout.root.clear();
        for (const std::string_view key : split(root, '.')) layout.root.push_back({std::string(key)});
    }
    layout.weights_prefix = destination.is_translated ? "" : renamed(layout.weights_prefix, "?");
    return layout;
}

/// Puts the weights below `from` into the dict that `to` names.
void move_weights(State& state, Checkpoint& checkpoint, const std::string& from, const std::string& to) {
    KeyPath root;
    for (const std::string_view key : split(to, '.')) {
        if (!key.empty()) root.push_back({std::string(key)});
    }
    for (Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) != Role::model || !tensor.name.starts_with(from)) continue;
        tensor.path = root;
        tensor.path.push_back({tensor.name.substr(from.size())});
        tensor.name = name_of(tensor.path);
    }
    for (Parameter& parameter : state.parameters) parameter.name.replace(0, from.size(), to);
}

/// The start of all parameters' names that, replaced by `prefix`, makes the most of them weights of `run`. Nothing
/// unless that is over half, since `run` may be of another model and only give a layout.
std::optional<std::string> prefix_to_replace(const State& state, const Checkpoint& run, const std::string& prefix) {
    std::set<std::string_view> theirs;
    for (const Tensor& tensor : run.tensors) theirs.insert(tensor.name);
    const std::string& first = state.parameters.front().name;
    std::optional<std::string> best;
    std::ptrdiff_t most = std::ssize(state.parameters) / 2;
    for (std::size_t end = 0; end != std::string::npos; end = first.find('.', end + 1)) {
        const std::string start = first.substr(0, end == 0 ? 0 : end + 1);
        const auto has_start = [&](const Parameter& parameter) { return parameter.name.starts_with(start); };
        if (!std::ranges::all_of(state.parameters, has_start)) break;
        const auto found = std::ranges::count_if(state.parameters, [&](const Parameter& parameter) {
            return theirs.contains(prefix + parameter.name.substr(start.size()));
        });
        if (found > most) best = start;
        most = std::max(most, found);
    }
    return best;
}

/// `dcp.load` asks for every key that the job's groups have.
void complete_adams_groups(State& state, bool is_fused) {
    const auto is_adams = [](const Parameter& parameter) { return parameter.moments.contains("exp_avg_sq"); };
    if (std::ranges::none_of(state.parameters, is_adams)) return;
    const Value none = ValueBuilder().finish(ValueBuilder::none());
    for (Values& group : state.groups) {
        for (const char* key : {"amsgrad", "maximize", "capturable", "differentiable"}) {
            if (!group.find(key)) group.set_boolean(key, false);
        }
        if (is_fused && !group.find("fused")) group.set_boolean("fused", true);
        for (const char* key : {"foreach", "fused"}) {
            if (!group.find(key)) group.set(key, none);
        }
        if (!group.find("decoupled_weight_decay")) group.set_boolean("decoupled_weight_decay", true);
        if (!group.find("initial_lr") && group.find("lr")) group.set("initial_lr", group.find("lr"));
    }
}

/// Writes the state for a training loop, in the way of the run in `--like` where that shows one.
class LoopWriter {
public:
    LoopWriter(State state, const Destination& destination, Checkpoint& checkpoint, bool is_torchtitan)
        : state_(std::move(state)), destination_(destination), checkpoint_(checkpoint), is_torchtitan_(is_torchtitan) {}

    void write() {
        if (!follow_run()) take_own_layout();
        write_named(state_, layout_, checkpoint_);
        if (!destination_.is_other_trainer) return;
        // The source's tree of folders is not this job's.
        for (StepPart& part : checkpoint_.parts) part.format.clear();
        write_scheduler();
        write_position();
        report_lacking();
    }

private:
    bool follow_run() {
        const Checkpoint* like = destination_.like;
        const std::optional<NamedLayout> layout = like != nullptr ? find_named(*like) : std::nullopt;
        if (!layout) return false;
        const std::optional<std::string> prefix = prefix_to_replace(state_, *like, layout->weights_prefix);
        if (!prefix) return false;
        run_ = like;
        layout_ = *layout;
        move_weights(state_, checkpoint_, *prefix, layout_.weights_prefix);
        State example = read_named(*run_, layout_);
        std::set<std::string_view> weights;
        for (const Tensor& tensor : checkpoint_.tensors) weights.insert(tensor.name);
        // That the target lacks a weight of the run is no fault of its optimizer.
        std::erase_if(example.parameters, [&](const Parameter& wanted) { return !weights.contains(wanted.name); });
        append(checkpoint_.notices, regroup(state_, example));
        return true;
    }

    void take_own_layout() {
        layout_ = renamed_layout(find_named(*destination_.source).value_or(NamedLayout()), destination_);
        const auto is_below = [&](const Parameter& parameter) {
            return parameter.name.starts_with(layout_.weights_prefix);
        };
        if (!std::ranges::all_of(state_.parameters, is_below)) layout_.weights_prefix.clear();
        if (const std::optional<std::string> dict = dict_of_runs_weights()) {
            layout_.weights_prefix = *dict;
        } else if (destination_.is_translated) {
            move_weights(state_, checkpoint_, "", "");
        }
        if (!destination_.is_other_trainer) return;
        layout_ = {.weights_prefix = layout_.weights_prefix, .is_flattened = is_torchtitan_};
        complete_adams_groups(state_, is_torchtitan_);
        merge_groups(state_);
        report_groups();
    }

    /// Where a run without an optimizer has the weights, if they have taken its names.
    [[nodiscard]] std::optional<std::string> dict_of_runs_weights() const {
        if (destination_.like == nullptr) return std::nullopt;
        const Tensor* theirs = destination_.like->find_tensor(state_.parameters.front().name);
        if (theirs == nullptr || theirs->path.size() < 2) return std::nullopt;
        return theirs->name.substr(0, theirs->name.size() - theirs->path.back().text.size());
    }

    /// A job with fewer groups would load the first one's settings for all, and say nothing.
    void report_groups() {
        if (state_.groups.size() < 2) return;
        std::vector<std::string> groups;
        for (std::size_t group = 0; group < state_.groups.size(); ++group) {
            std::vector<std::string> names;
            for (const Parameter& parameter : state_.parameters) {
                if (parameter.group == group) names.push_back(parameter.name);
            }
            std::vector<std::string> settings;
            for (const std::string& key : state_.groups[group].differences(state_.groups[group == 0 ? 1 : 0])) {
                settings.push_back(fmt::format("{}={}", key, describe(state_.groups[group].find(key))));
            }
            groups.push_back(fmt::format("{} for {}", join(settings, " "), quote_some(names, 2)));
        }
        checkpoint_.notices.push_back(warning("job-groups",
                                              "The job's optimizer needs these {} groups, in this order: {}.",
                                              groups.size(), join(groups, "; "))
                                          .with({"like", "RUN", "Take the groups of a save by that job"}));
    }

    [[nodiscard]] Value rates(std::string_view key) const {
        ValueBuilder builder;
        std::vector<ValueBuilder::Id> rates;
        rates.reserve(state_.groups.size());
        for (const Values& group : state_.groups) {
            rates.push_back(builder.real(group.number(key).value_or(group.number("lr").value_or(0))));
        }
        const ValueBuilder::Id list = builder.list(rates);
        return std::move(builder).finish(list);
    }

    /// What `LambdaLR` saves beside the keys that every scheduler has.
    [[nodiscard]] Values usual_scheduler() const {
        Values scheduler = state_.scheduler;
        for (const char* key : {"base_lrs", "_last_lr", "_step_count"}) scheduler.set_integer(key, 0);
        for (const char* key : {"_is_initial", "_get_lr_called_within_step"}) scheduler.set_boolean(key, false);
        ValueBuilder builder;
        const ValueBuilder::Id list = builder.list(std::vector(state_.groups.size(), ValueBuilder::none()));
        scheduler.set("lr_lambdas", std::move(builder).finish(list));
        return scheduler;
    }

    [[nodiscard]] std::optional<std::int64_t> steps_taken() const {
        if (state_.position.step) return state_.position.step;
        return std::ranges::max(state_.parameters, {}, &Parameter::step).step;
    }

    void write_scheduler() {
        const std::string theirs = run_ != nullptr ? scheduler_in(*run_) : "";
        if (theirs.empty() && !is_torchtitan_ && state_.scheduler.members().empty()) return;
        Values scheduler = !theirs.empty()  ? Values::of(value_at(*run_, theirs))
                           : is_torchtitan_ ? Values()
                                            : usual_scheduler();
        for (const auto& [key, value] : state_.scheduler.members()) {
            if (scheduler.find(key) && !value.has_members()) scheduler.set(key, value);
        }
        const Value saved = state_.scheduler.find("last_epoch");
        // accelerate advances a scheduler once for each rank, and torchtitan's counts the steps.
        const std::int64_t steps =
            saved.is(ValueKind::integer) && !is_torchtitan_ ? saved.as_integer() : steps_taken().value_or(0);
        scheduler.set_integer("last_epoch", steps);
        if (scheduler.find("_step_count")) scheduler.set_integer("_step_count", steps + 1);
        if (scheduler.find("base_lrs")) scheduler.set("base_lrs", rates("initial_lr"));
        if (scheduler.find("_last_lr")) scheduler.set("_last_lr", rates("lr"));
        if (scheduler.find("_schedulers")) {
            checkpoint_.notices.push_back(state_lost(fmt::format(
                "The job's '{}' is a chain of schedulers, and nothing tells how far each has come.", theirs)));
        }
        add_value(theirs.empty() ? "lr_scheduler" : theirs, scheduler.dict());
    }

    void write_position() {
        state_.position.step = steps_taken();
        // torchtitan only reports this count, which is of one rank's tokens.
        if (is_torchtitan_) add_count("train_state.ntokens_seen", 0);
        if (run_ == nullptr) {
            add_count(is_torchtitan_ ? "train_state.step" : "step", state_.position.step);
            add_count("consumed_samples", state_.position.samples);
            add_count("consumed_tokens", state_.position.tokens);
            return;
        }
        const auto add_like = [&](const Entry& entry) {
            if (const LoopCounter counter = counter_named(entry.name)) add_count(entry.name, state_.position.*counter);
        };
        std::ranges::for_each(run_->tensors, add_like);
        std::ranges::for_each(run_->items, add_like);
    }

    [[nodiscard]] Entry entry_named(std::string_view name) const {
        KeyPath path;
        for (const std::string_view key : split(name, '.')) path.push_back({std::string(key), parse_integer(key) >= 0});
        return entry_after(checkpoint_, std::move(path));
    }

    void make_room(const std::string& name) {
        const auto is_there = [&](const Entry& entry) { return is_within(entry.name, name); };
        std::erase_if(checkpoint_.tensors, is_there);
        std::erase_if(checkpoint_.items, is_there);
    }

    void add_value(const std::string& name, ValueRef value) {
        make_room(name);
        checkpoint_.items.push_back(make_item(entry_named(name), value));
    }

    void add_count(const std::string& name, std::optional<std::int64_t> count) {
        if (!count) return;
        if (const Tensor* theirs = run_ != nullptr ? run_->find_tensor(name) : nullptr) {
            make_room(name);
            checkpoint_.tensors.push_back(scalar_tensor(entry_named(name), theirs->dtype, *count));
            return;
        }
        Values values;
        values.set_integer(name, *count);
        add_value(name, values.find(name));
    }

    /// `dcp.load` fails for an entry that it asks for and does not find.
    void report_lacking() {
        std::set<std::string, std::less<>> lacking;
        std::set<std::string_view> present;
        for (const Tensor& tensor : checkpoint_.tensors) present.insert(tensor.name);
        for (const Item& item : checkpoint_.items) present.insert(item.name);
        const auto check = [&](const Entry& entry) {
            if (present.contains(entry.name) || is_within(entry.name, name_of(layout_.root))) return;
            const std::string_view name = entry.name;
            std::size_t end = name.find('.');
            // The shortest start of the name below which the target has nothing.
            for (; end != std::string_view::npos; end = name.find('.', end + 1)) {
                if (present.contains(name.substr(0, end))) return;
                const auto next = present.lower_bound(name.substr(0, end + 1));
                if (next == present.end() || !next->starts_with(name.substr(0, end + 1))) break;
            }
            lacking.emplace(name.substr(0, end));
        };
        if (run_ != nullptr) {
            for (const Tensor& tensor : run_->tensors) {
                if (role_of(tensor) != Role::model) check(tensor);
            }
            std::ranges::for_each(run_->items, check);
        } else if (is_torchtitan_) {
            lacking.emplace("dataloader");
        }
        if (lacking.empty()) return;
        checkpoint_.notices.push_back(
            warning("job-has-more", "The job also saves {}, which it must not ask the target for.{}",
                    quote_some(std::vector(lacking.begin(), lacking.end()), 8),
                    is_torchtitan_ ? " List that in the checkpointer's exclude_from_loading." : ""));
    }

    State state_;
    const Destination& destination_;
    Checkpoint& checkpoint_;
    bool is_torchtitan_;
    NamedLayout layout_;
    /// The save in `--like`, if it has an optimizer for this model.
    const Checkpoint* run_ = nullptr;
};

/// A loop asks for what its model has in memory, which is not all as `save_pretrained` writes it.
void fit_to_transformers_memory(Model& model) {
    Checkpoint& checkpoint = model.checkpoint;
    const Tensor* embedding = checkpoint.find_tensor(recipes::embedding_name_of(model));
    if (embedding != nullptr && checkpoint.find_tensor("lm_head.weight") == nullptr && is_head_tied(model) == true) {
        Tensor head = *embedding;
        head.rename("lm_head.weight");
        checkpoint.tensors.push_back(std::move(head));
    }
    const auto is_of_one_expert = [](const Tensor& tensor) {
        return tensor.name.find(".experts.0.") != std::string::npos;
    };
    if (std::ranges::none_of(checkpoint.tensors, is_of_one_expert)) return;
    checkpoint.notices.push_back(
        state_lost("Each expert would have tensors of its own, and a job of transformers 5 asks for them stacked.")
            .with({"like", "RUN", "Take the names of a save by that job"}));
}

}  // namespace

void write_loops_save(const State& state, const Destination& destination, Model& model) {
    if (destination.is_other_trainer && destination.is_translated && destination.like == nullptr) {
        fit_to_transformers_memory(model);
    }
    LoopWriter(state, destination, model.checkpoint, false).write();
}

void write_torchtitans_save(const State& state, const Destination& destination, Model& model) {
    LoopWriter(state, destination, model.checkpoint, true).write();
}

}  // namespace shardwright::optimizer
