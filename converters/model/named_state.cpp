#include "converters/model/named_state.h"

#include <re2/re2.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/base/text.h"
#include "core/checkpoint/computed.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::optimizer {
namespace {

std::string below_named_root(const NamedLayout& layout, std::string_view key) {
    return fmt::format("{}.{}", name_of(layout.root), key);
}

/// The groups, and their parameters under the names that the optimizer has for them.
class GroupReader {
public:
    GroupReader(const Checkpoint& checkpoint, const NamedLayout& layout)
        : checkpoint_(checkpoint), root_(below_named_root(layout, "param_groups")) {}

    /// A list of groups has a number where a flattened one has a name, and its "params".
    [[nodiscard]] bool is_flattened() const {
        return std::ranges::none_of(checkpoint_.items, [&](const Item& item) {
            return item.name == root_ || is_within(item.name, root_ + ".0.params") || item.name == root_ + ".0";
        });
    }

    /// Nothing if a group knows its parameters by number.
    [[nodiscard]] std::optional<State> listed() const {
        const Value groups = value_at(checkpoint_, root_);
        if (!groups.has_members()) return std::nullopt;
        State state;
        for (std::size_t group = 0; group < groups.plain().size(); ++group) {
            Values& settings = state.groups.emplace_back(Values::of(groups.plain()[group]));
            const Value names = settings.find("params");
            if (!names.has_members()) return std::nullopt;
            for (std::size_t i = 0; i < names.plain().size(); ++i) {
                if (!names.plain()[i].is(ValueKind::text)) return std::nullopt;
                state.parameters.push_back({std::string(names.plain()[i].as_string()), group});
            }
            settings.erase("params");
        }
        return state;
    }

    /// A group for each parameter. Its settings are read only `with_settings`.
    [[nodiscard]] State flattened(bool with_settings) const {
        State state;
        std::unordered_map<std::string, std::size_t> numbers;
        for (const Item& item : checkpoint_.items) {
            const auto [name, key] = split_setting(item.name);
            if (name.empty()) continue;
            const auto [number, is_new] = numbers.try_emplace(name, state.groups.size());
            if (is_new) {
                state.parameters.push_back({name, number->second});
                state.groups.emplace_back();
            }
            if (with_settings) state.groups[number->second].set(key, in_entry(item.name, item.load));
        }
        return state;
    }

    /// The parameter's name or the group's number, and the key. Both are empty for an entry that is no setting.
    [[nodiscard]] std::pair<std::string, std::string> split_setting(const std::string& name) const {
        const std::size_t dot = name.rfind('.');
        if (!is_within(name, root_) || dot <= root_.size()) return {};
        return {name.substr(root_.size() + 1, dot - root_.size() - 1), name.substr(dot + 1)};
    }

private:
    const Checkpoint& checkpoint_;
    std::string root_;
};

/// What makes weights' names of all of `parameters`. A copy of the model, such as an average, is not what is trained.
std::optional<std::string> prefix_of_weights(const Checkpoint& checkpoint, std::span<const Parameter> parameters) {
    static const RE2 of_a_copy(R"((?i)(^|[._])(ema|swa|avg|averaged?|shadow|teacher|ref|reference|target)[._])");
    std::unordered_set<std::string_view> weights;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) == Role::model) weights.insert(tensor.name);
    }
    const std::string& first = parameters.front().name;
    std::vector<std::string> found;
    for (const std::string_view weight : weights) {
        if (!weight.ends_with(first)) continue;
        std::string prefix(weight.substr(0, weight.size() - first.size()));
        const auto is_there = [&](const Parameter& parameter) { return weights.contains(prefix + parameter.name); };
        if ((prefix.empty() || prefix.ends_with('.')) && std::ranges::all_of(parameters, is_there)) {
            found.push_back(std::move(prefix));
        }
    }
    if (found.size() > 1) {
        std::erase_if(found, [](const std::string& prefix) { return RE2::PartialMatch(prefix, of_a_copy); });
    }
    return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

/// Gives each parameter the entries below `ROOT.state.NAME`.
class StateReader {
public:
    StateReader(State& state, const NamedLayout& layout) : root_(below_named_root(layout, "state")) {
        for (Parameter& parameter : state.parameters) by_name_.emplace(parameter.name, &parameter);
    }

    void add(const Tensor& tensor) const {
        if (!is_within(tensor.name, root_)) return;
        const auto [parameter, key] = owner_of(tensor.name);
        const std::optional<std::int64_t> step = key == "step" ? count_in(tensor) : std::nullopt;
        if (step) {
            parameter->step = step;
        } else {
            parameter->moments.emplace(key, tensor);
        }
    }

    void add(const Item& item) const {
        if (!is_within(item.name, root_)) return;
        const Value value = in_entry(item.name, item.load);
        if (value.has_members() && (item.name == root_ || by_name_.contains(rest_of(item.name)))) {
            for (const Item& member : item.members(value)) add(member);
            return;
        }
        const auto [parameter, key] = owner_of(item.name);
        if (key == "step" && value.is(ValueKind::integer)) {
            parameter->step = value.as_integer();
        } else {
            parameter->values.set(key, value);
        }
    }

private:
    [[nodiscard]] std::string_view rest_of(std::string_view name) const {
        return name.substr(std::min(root_.size() + 1, name.size()));
    }

    [[nodiscard]] std::pair<Parameter*, std::string> owner_of(const std::string& name) const {
        const std::string_view rest = rest_of(name);
        for (std::size_t dot = rest.rfind('.'); dot != std::string_view::npos && dot > 0;
             dot = rest.rfind('.', dot - 1)) {
            const auto owner = by_name_.find(rest.substr(0, dot));
            if (owner != by_name_.end()) return {owner->second, std::string(rest.substr(dot + 1))};
        }
        throw Error(ErrorKind::unsupported,
                    refusal("state-cannot-follow", "'{}' is of no parameter that the optimizer's groups list.", name)
                        .with({"weights-only", "", "Leave the training state out"}));
    }

    std::string root_;
    std::unordered_map<std::string_view, Parameter*> by_name_;
};

void add_tensor_settings(State& state, const Checkpoint& checkpoint, const NamedLayout& layout) {
    const GroupReader reader(checkpoint, layout);
    std::unordered_map<std::string, std::size_t> groups;
    for (const Parameter& parameter : state.parameters) {
        groups.emplace(layout.is_flattened ? parameter.name : std::to_string(parameter.group), parameter.group);
    }
    for (const Tensor& tensor : checkpoint.tensors) {
        const auto [owner, key] = reader.split_setting(tensor.name);
        const auto number = groups.contains(owner) ? number_in(tensor) : std::nullopt;
        if (number) state.groups[groups.at(owner)].set_real(key, *number);
    }
}

class NamedWriter {
public:
    NamedWriter(const NamedLayout& layout, Checkpoint& checkpoint)
        : layout_(layout), checkpoint_(checkpoint), position_(entry_after(checkpoint, {}).position) {}

    void add_state(const Parameter& parameter) {
        const auto entry_of = [&](std::string_view key) {
            KeyPath keys{{"state"}, {own_name(parameter)}};
            for (const std::string_view part : split(key, '.')) keys.push_back({std::string(part)});
            return next(keys);
        };
        if (parameter.step && layout_.step_dtype) {
            checkpoint_.tensors.push_back(scalar_tensor(entry_of("step"), *layout_.step_dtype, *parameter.step));
        } else if (parameter.step) {
            Values step;
            step.set_integer("step", *parameter.step);
            checkpoint_.items.push_back(make_item(entry_of("step"), step.find("step")));
        }
        for (const auto& [key, moment] : parameter.moments) {
            static_cast<Entry&>(checkpoint_.tensors.emplace_back(moment)) = entry_of(key);
        }
        for (const auto& [key, value] : parameter.values.members()) {
            checkpoint_.items.push_back(make_item(entry_of(key), value));
        }
    }

    void add_group(const State& state, std::size_t group) {
        std::vector<std::string> names;
        for (const Parameter& parameter : state.parameters) {
            if (parameter.group == group) names.push_back(own_name(parameter));
        }
        ValueBuilder builder;
        std::vector<ValueBuilder::Id> texts(names.size());
        std::ranges::transform(names, texts.begin(), [&](const std::string& name) { return builder.text(name); });
        const ValueBuilder::Id list = builder.list(texts);
        const Value members = std::move(builder).finish(list);

        Values settings = state.groups[group];
        if (layout_.repeats_names) settings.set("param_names", members);
        if (layout_.is_flattened) {
            for (const std::string& name : names) add_settings({name}, settings);
        } else {
            settings.set("params", members);
            add_settings({std::to_string(group), true}, settings);
        }
    }

private:
    [[nodiscard]] std::string own_name(const Parameter& parameter) const {
        const bool has_prefix = parameter.name.starts_with(layout_.weights_prefix);
        return parameter.name.substr(has_prefix ? layout_.weights_prefix.size() : 0);
    }

    void add_settings(const Key& owner, const Values& settings) {
        for (const auto& [key, value] : settings.members()) {
            Entry entry = next({{"param_groups"}, owner, {key}});
            const auto number = layout_.tensor_settings.contains(key) ? settings.number(key) : std::nullopt;
            if (number) {
                const auto narrow = static_cast<float>(*number);
                checkpoint_.tensors.push_back(constant_tensor(entry.name, {}, {&narrow, 1}));
                static_cast<Entry&>(checkpoint_.tensors.back()) = std::move(entry);
            } else {
                checkpoint_.items.push_back(make_item(std::move(entry), value));
            }
        }
    }

    Entry next(const KeyPath& keys) {
        KeyPath path = layout_.root;
        if (layout_.is_flattened) {
            path.push_back({name_of(keys)});
        } else {
            path.insert(path.end(), keys.begin(), keys.end());
        }
        std::string name = name_of(path);
        return {std::move(name), std::move(path), position_++, Role::optimizer};
    }

    const NamedLayout& layout_;
    Checkpoint& checkpoint_;
    std::size_t position_;
};

}  // namespace

std::optional<KeyPath> root_of_groups(const Checkpoint& checkpoint) {
    const Item* first = nullptr;
    std::string root;
    for (const Item& item : checkpoint.items) {
        const std::size_t at = (item.name + ".").find(".param_groups.");
        if (at == std::string::npos) continue;
        if (first != nullptr && item.name.substr(0, at) != root) return std::nullopt;
        first = &item;
        root = item.name.substr(0, at);
    }
    if (first == nullptr) return std::nullopt;
    KeyPath keys = first->path;
    while (!keys.empty() && name_of(keys) != root) keys.pop_back();
    if (!keys.empty()) return keys;
    for (const std::string_view key : split(root, '.')) keys.push_back({std::string(key)});
    return keys;
}

std::optional<NamedLayout> find_named(const Checkpoint& checkpoint) {
    std::optional<KeyPath> root = root_of_groups(checkpoint);
    if (!root) return std::nullopt;
    NamedLayout layout{std::move(*root)};
    const GroupReader reader(checkpoint, layout);
    layout.is_flattened = reader.is_flattened();
    const std::optional<State> state = layout.is_flattened ? reader.flattened(false) : reader.listed();
    if (!state || state->parameters.empty()) return std::nullopt;
    std::optional<std::string> prefix = prefix_of_weights(checkpoint, state->parameters);
    if (!prefix) return std::nullopt;
    layout.weights_prefix = std::move(*prefix);

    const std::string states = below_named_root(layout, "state");
    const auto is_step = [&](const Entry& entry) {
        return is_within(entry.name, states) && entry.name.ends_with(".step");
    };
    layout.repeats_names = static_cast<bool>(state->groups.front().find("param_names"));
    for (const Item& item : checkpoint.items) {
        if (is_step(item)) layout.step_dtype.reset();
        if (reader.split_setting(item.name).second == "param_names") layout.repeats_names = true;
    }
    for (const Tensor& tensor : checkpoint.tensors) {
        if (is_step(tensor)) layout.step_dtype = tensor.dtype;
        if (const auto setting = reader.split_setting(tensor.name); !setting.second.empty()) {
            layout.tensor_settings.insert(setting.second);
        }
    }
    return layout;
}

State read_named(const Checkpoint& checkpoint, const NamedLayout& layout) {
    const GroupReader groups(checkpoint, layout);
    State state = layout.is_flattened ? groups.flattened(true) : groups.listed().value_or(State());
    add_tensor_settings(state, checkpoint, layout);
    for (Values& settings : state.groups) settings.erase("param_names");
    if (layout.is_flattened) merge_groups(state);

    const StateReader reader(state, layout);
    for (const Tensor& tensor : checkpoint.tensors) reader.add(tensor);
    for (const Item& item : checkpoint.items) reader.add(item);
    for (Parameter& parameter : state.parameters) parameter.name.insert(0, layout.weights_prefix);
    state.origin.optimizer = {below_named_root(layout, "state"), below_named_root(layout, "param_groups")};
    return state;
}

void write_named(const State& state, const NamedLayout& layout, Checkpoint& checkpoint) {
    NamedWriter writer(layout, checkpoint);
    for (const Parameter& parameter : state.parameters) writer.add_state(parameter);
    for (std::size_t group = 0; group < state.groups.size(); ++group) writer.add_group(state, group);
}

}  // namespace shardwright::optimizer
