#include "converters/formats/megatron/fsdp_optimizer.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/kept_state.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/optimizer_groups.h"
#include "converters/formats/megatron/param_groups.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"

namespace shardwright::megatron {
namespace {

constexpr const char* groups_key = "param_to_group_meta";

std::string without_wrappers(std::string name) {
    static const RE2 wrappers(R"(^(model\.)?(module\.)*)");
    RE2::Replace(&name, wrappers, "");
    return name;
}

bool is_below(const Entry& entry, std::string_view key) {
    return entry.path.size() == 4 && entry.path[0].text == "optimizer" && entry.path[1].text == key;
}

/// The distinct settings that the parameters have. Megatron finds a group by these, and not by its place.
std::vector<optimizer::Values> distinct_groups_of(const Checkpoint& checkpoint) {
    std::map<std::string, optimizer::Values> by_parameter;
    for (const Item& item : checkpoint.items) {
        if (is_below(item, groups_key)) by_parameter[item.path[2].text].set(item.path[3].text, item.load());
    }
    std::vector<optimizer::Values> groups;
    for (auto& [name, group] : by_parameter) {
        const optimizer::Values& settings = group;
        const auto is_same = [&](const optimizer::Values& known) {
            return known.members().size() == settings.members().size() && known.differences(settings).empty();
        };
        if (std::ranges::none_of(groups, is_same)) groups.push_back(std::move(group));
    }
    std::ranges::stable_sort(groups, std::greater(), [](const auto& group) { return group.number("wd_mult"); });
    return groups;
}

std::vector<Value> chain_of_groups(std::vector<optimizer::Values> groups, std::optional<std::int64_t> step) {
    std::array<std::vector<optimizer::Values>, 2> members;
    for (optimizer::Values& group : groups) {
        if (step) group.set_integer("step", *step);
        members.at(is_for_experts(group) ? 1 : 0).push_back(std::move(group));
    }
    optimizer::Values outer;
    outer.set("optimizer", optimizer::Values().dict());
    std::vector<Value> chain;
    for (const auto& member : members) {
        if (!member.empty()) chain.push_back(with_groups(outer.dict(), member));
    }
    return chain;
}

/// Adds the state under the names of torch_dist to `state`, and the parameters' own steps to `steps`. Returns why that
/// cannot be done, or "".
std::string collect_fsdp_state(const Checkpoint& checkpoint, std::vector<Tensor>& state,
                               std::set<std::int64_t>& steps) {
    std::unordered_map<std::string, const Tensor*> weights;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) == Role::model) weights.emplace(without_wrappers(tensor.name), &tensor);
    }
    const auto add = [&](const Tensor& tensor, std::string_view key, const Tensor& weight) {
        state.push_back(
            {{state_name(key, weight.name), {}, tensor.position}, tensor.dtype, tensor.shape, tensor.source, {}});
    };
    std::set<const Tensor*> trained;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (!tensor.name.starts_with("optimizer.")) continue;
        const auto found =
            is_below(tensor, "state") ? weights.find(without_wrappers(tensor.path[2].text)) : weights.end();
        if (found == weights.end()) return fmt::format("'{}' is of none of its weights", tensor.name);
        const Tensor& weight = *found->second;
        if (const auto step = tensor.path[3].text == "step" ? optimizer::count_in(tensor) : std::nullopt) {
            steps.insert(*step);
            continue;
        }
        if (tensor.shape != weight.shape) return fmt::format("'{}' is not shaped as its weight is", tensor.name);
        if (trained.insert(&weight).second) add(cast(weight, DType::float32), "param", weight);
        add(tensor, tensor.path[3].text, weight);
    }
    return steps.size() > 1 ? "its parameters have had different numbers of updates" : "";
}

/// A parameter's group is saved under the name that it has in memory.
std::string name_in_memory(std::string name) {
    static const RE2 half(R"((linear_fc1\.(?:weight|bias)\d*)_[wv]$)");
    static const RE2 prediction_layer(R"((mtp\.layers\.\d+\.)transformer_layer\.)");
    RE2::Replace(&name, half, R"(\1)");
    RE2::Replace(&name, prediction_layer, R"(\1mtp_model_layer.)");
    return name;
}

Entry fsdp_entry(const char* member, const std::string& parameter, const std::string& key, std::size_t position) {
    KeyPath path{{"optimizer"}, {member}, {parameter}, {key}};
    return {name_of(path), path, position};
}

/// The job asks for every key that its own groups have. The fused Adams keep their step there.
std::vector<optimizer::Values> groups_for_fsdp(const std::vector<Value>& chain, std::optional<std::int64_t> step) {
    std::vector<optimizer::Values> groups;
    for (const Value& member : chain) std::ranges::move(groups_in(member), std::back_inserter(groups));
    for (optimizer::Values& group : groups) {
        if (!group.find("default_config")) group.set_boolean("default_config", true);
        if (!group.find("is_dsa_indexer")) group.set_boolean("is_dsa_indexer", false);
        if (step) group.set_integer("step", *step);
    }
    return groups;
}

}  // namespace

void take_reshardable_optimizer(Checkpoint& checkpoint) {
    if (!checkpoint.damage.empty() || !is_fsdp_step(checkpoint)) return;
    std::vector<optimizer::Values> groups = distinct_groups_of(checkpoint);
    if (groups.empty()) return;
    std::vector<Tensor> state;
    std::set<std::int64_t> steps;
    for (const optimizer::Values& group : groups) {
        if (const auto step = count_of(group.find("step"))) steps.insert(*step);
    }
    if (const std::string cause = collect_fsdp_state(checkpoint, state, steps); !cause.empty()) {
        checkpoint.notices.push_back(
            note("unproven-state", "The optimizer of {} stays as it is, since {}.", checkpoint.label, cause));
        return;
    }
    const auto is_replaced = [](const Entry& entry) { return entry.name.starts_with("optimizer."); };
    std::erase_if(checkpoint.tensors, is_replaced);
    std::erase_if(checkpoint.items, is_replaced);
    std::ranges::move(state, std::back_inserter(checkpoint.tensors));
    set_reshardable_optimizers(
        checkpoint, chain_of_groups(std::move(groups), steps.empty() ? std::nullopt : std::optional(*steps.begin())));
}

void take_fsdp_optimizer(Checkpoint& checkpoint) {
    const std::vector<Value> chain = optimizers_in(checkpoint);
    const std::optional<std::int64_t> step = chain.empty() ? std::nullopt : step_in(chain.front());
    const std::vector<optimizer::Values> groups = groups_for_fsdp(chain, step);
    Checkpoint result = checkpoint;
    const auto is_replaced = [](const Entry& entry) { return is_optimizers(entry.name); };
    std::erase_if(result.tensors, is_replaced);
    std::erase_if(result.items, is_replaced);
    std::unordered_map<std::string, std::size_t> weights;
    for (std::size_t i = 0; i < result.tensors.size(); ++i) weights.emplace(result.tensors[i].name, i);

    // The optimizer knows the model within its wrappers, of which one of 16-bit weights has one more.
    const bool is_float32 =
        flag_in(checkpoint.settings, "bf16") == false && flag_in(checkpoint.settings, "fp16") != true;
    const std::string wrappers = is_float32 ? "module.module." : "module.module.module.";
    std::set<std::string> trained;
    std::set<std::string> grouped;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (!is_optimizers(tensor.name)) continue;
        const std::optional<StateName> name = StateName::of(tensor.name);
        const auto group =
            name ? group_of(groups, name->weight, tensor.shape.size(), checkpoint.settings) : std::nullopt;
        if (!name || !group || !weights.contains(name->weight)) {
            leave_out(checkpoint,
                      fmt::format("it is not known which weight and parameter group '{}' is of", tensor.name),
                      Omission::Kind::lost, goes_with_optimizer);
            return;
        }
        if (name->is_master()) {
            Tensor& weight = result.tensors[weights.at(name->weight)];
            weight = {static_cast<const Entry&>(weight), tensor.dtype, tensor.shape, tensor.source, {}};
            continue;
        }
        const auto state_entry = [&](const std::string& key) {
            return fsdp_entry("state", wrappers + name->weight, key, tensor.position);
        };
        result.tensors.push_back({state_entry(name->key), tensor.dtype, tensor.shape, tensor.source, {}});
        if (step && trained.insert(name->weight).second) {
            result.tensors.push_back(optimizer::scalar_tensor(state_entry("step"), DType::float32, *step));
        }
        const std::string in_memory = wrappers + name_in_memory(name->weight);
        if (!grouped.insert(in_memory).second) continue;
        for (const auto& [key, value] : groups[*group].members()) {
            result.items.push_back(make_item(fsdp_entry(groups_key, in_memory, key, tensor.position), value));
        }
    }
    if (grouped.empty()) {
        leave_out(checkpoint, "it has no moments by parameter", Omission::Kind::lost, goes_with_optimizer);
        return;
    }
    if (chain.front().plain().find("grad_scaler")) {
        omit(result.omissions, "Megatron-FSDP saves no loss scale", "optimizer.grad_scaler", Omission::Kind::asked);
    }
    checkpoint = std::move(result);
}

}  // namespace shardwright::megatron
