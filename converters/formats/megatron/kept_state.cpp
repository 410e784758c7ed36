#include "converters/formats/megatron/kept_state.h"

#include <re2/re2.h>

#include <algorithm>
#include <unordered_map>

#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/optimizer_groups.h"
#include "converters/model/layout/bound_state.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::megatron {

bool is_optimizers(const std::string& name) {
    return role_of(name) == Role::optimizer;
}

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

std::optional<StateName> StateName::of(const std::string& name) {
    static const RE2 by_parameter(R"((?:chained_\d+\.)?optimizer\.state\.(\w*param|\w*exp_avg\w*|momentum\w*)\.(.+))");
    StateName parsed;
    return RE2::FullMatch(name, by_parameter, &parsed.key, &parsed.weight) ? std::optional(parsed) : std::nullopt;
}

void transform_with_state(Checkpoint& checkpoint, const std::function<void(Checkpoint&)>& transform) {
    std::map<std::string, Checkpoint> by_key;
    std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) {
        const std::optional<StateName> name = StateName::of(tensor.name);
        if (!name) return false;
        by_key[name->key].tensors.push_back(
            {{name->weight, {}, tensor.position}, tensor.dtype, tensor.shape, tensor.source, {}});
        return true;
    });
    transform(checkpoint);
    if (by_key.empty()) return;
    std::unordered_map<std::string, Dims> shapes;
    for (const Tensor& weight : checkpoint.tensors) shapes.emplace(weight.name, weight.shape);
    std::string stray;
    for (auto& [key, state] : by_key) {
        state.label = checkpoint.label;
        state.settings = checkpoint.settings;
        transform(state);
        for (Tensor& tensor : state.tensors) {
            if (!shapes.contains(tensor.name) || shapes.at(tensor.name) != tensor.shape) stray = tensor.name;
            tensor.rename(state_name(key, tensor.name));
            checkpoint.tensors.push_back(std::move(tensor));
        }
    }
    if (stray.empty()) return;
    leave_out(checkpoint,
              fmt::format("the optimizer state of '{}' is not that of one whole weight of the target", stray),
              Omission::Kind::lost, goes_with_optimizer);
}

void renew_model_space_state(Checkpoint& checkpoint) {
    const std::vector<Value> chain = optimizers_in(checkpoint);
    const ValueRef type = chain.empty() ? ValueRef() : chain.front().plain().find("param_state_sharding_type");
    if (!type.is(ValueKind::text) || type.as_string() != "fully_sharded_model_space") return;
    for (Tensor& tensor : checkpoint.tensors) {
        const std::optional<StateName> name = StateName::of(tensor.name);
        if (name) tensor.rename(state_name(name->is_master() ? "param" : name->key, name->weight));
    }
    set_reshardable_optimizers(checkpoint, chain);
}

bool has_entry(const Checkpoint& checkpoint, const NameTest& test) {
    return std::ranges::any_of(checkpoint.tensors, test, &Tensor::name) ||
           std::ranges::any_of(checkpoint.items, test, &Item::name);
}

void leave_out(Checkpoint& checkpoint, std::string_view reason, Omission::Kind kind, const NameTest& is_left_out) {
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

void leave_out_rank_state(Checkpoint& checkpoint) {
    leave_out(checkpoint, "the RNG state of another format of Megatron's, so training starts from fresh seeds",
              Omission::Kind::asked, [](const std::string& name) { return name.starts_with("rng_state"); });
    leave_out(checkpoint, "bound to the source's ranks, and made anew", Omission::Kind::redundant,
              [](const std::string& name) { return name.starts_with("rerun_state_machine"); });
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

}  // namespace shardwright::megatron
