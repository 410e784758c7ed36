#include "converters/formats/megatron/chained_optimizers.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/param_groups.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::megatron {
namespace {

bool is_state_by_parameter(const Tensor& tensor) {
    static const RE2 state(R"((chained_\d+\.)?optimizer\.state\..*)");
    return RE2::FullMatch(tensor.name, state);
}

bool is_state_of_experts(const Tensor& tensor) {
    return is_state_by_parameter(tensor) && is_an_experts(tensor.name);
}

/// NeMo keeps the whole chain in a list.
bool is_nemos_optimizer(const Checkpoint& checkpoint) {
    const Value saved = optimizer::value_at(checkpoint, "optimizer");
    return saved.is(ValueKind::list) && saved.size() == 1;
}

/// `dense` with those of its groups that experts are in. Without the distributed optimizer, a job takes no others.
Value optimizer_for_experts(const Checkpoint& checkpoint, ValueRef dense) {
    const bool have_biases = std::ranges::any_of(checkpoint.tensors, [](const Tensor& tensor) {
        return is_state_of_experts(tensor) && tensor.name.ends_with(".bias");
    });
    std::vector<optimizer::Values> groups = groups_in(dense);
    std::erase_if(groups, [&](const optimizer::Values& group) {
        const Value flags = group.dict();
        return (decay_mark_of(group) == 0 && !have_biases) || flag_in(flags, "default_config") == false ||
               flag_in(flags, "is_decoupled_lr") == true || flag_in(flags, "is_dsa_indexer") == true;
    });
    for (optimizer::Values& group : groups) group.set_boolean("is_expert_parallel", true);
    return with_groups(dense, groups);
}

/// Older saves name each tensor after its place in the chain.
void number_chained_tensors(Checkpoint& checkpoint, std::size_t length) {
    static const RE2 place(R"(^chained_\d+\.)");
    for (Tensor& tensor : checkpoint.tensors) {
        if (!is_state_by_parameter(tensor)) continue;
        const std::size_t number = is_state_of_experts(tensor) ? length - 1 : 0;
        RE2::Replace(&tensor.name, place, "");
        if (length > 1) tensor.name.insert(0, fmt::format("chained_{}.", number));
        tensor.path.clear();
    }
}

void replace_chain(Checkpoint& checkpoint, const std::vector<Value>& chain) {
    ValueBuilder builder;
    std::vector<ValueBuilder::Id> members;
    members.reserve(chain.size());
    for (const Value& member : chain) members.push_back(builder.copy(member));
    ValueBuilder::Id root = members.size() == 1 ? members.front() : builder.dict_by_number(members);
    if (is_nemos_optimizer(checkpoint)) root = builder.list({root});
    std::erase_if(checkpoint.items, [](const Item& item) { return optimizer::is_within(item.name, "optimizer"); });
    checkpoint.items.push_back(
        make_item(optimizer::entry_after(checkpoint, {{"optimizer"}}), std::move(builder).finish(root)));
}

}  // namespace

std::vector<Value> optimizers_in(const Checkpoint& checkpoint) {
    const Value saved = optimizer::value_at(checkpoint, "optimizer");
    const ValueRef whole = is_nemos_optimizer(checkpoint) ? saved[0] : ValueRef(saved);
    if (!groups_in(whole).empty()) return {Value(whole)};
    std::vector<Value> chain;
    for (std::size_t i = 0; whole.has_members() && i < whole.plain().size(); ++i) {
        if (!groups_in(whole.plain()[i]).empty()) chain.emplace_back(whole.plain()[i]);
    }
    return chain;
}

void chain_optimizers_for(Checkpoint& checkpoint, const Mesh& mesh) {
    if (std::ranges::none_of(checkpoint.tensors, is_state_by_parameter)) return;
    const std::vector<Value> saved = optimizers_in(checkpoint);
    if (saved.empty() || is_for_experts(saved.front())) return;
    const bool were_apart = is_for_experts(saved.back());
    // NeMo's Megatron Core does not set experts apart for their tensor parallelism alone.
    const bool differ_in_tp = mesh.size_of("etp") != mesh.size_of("tp") && !is_nemos_optimizer(checkpoint);
    const bool are_apart =
        (mesh.size_of("ep") > 1 || differ_in_tp) && std::ranges::any_of(checkpoint.tensors, is_state_of_experts);

    std::vector<Value> chain(saved.begin(), saved.end() - (were_apart ? 1 : 0));
    // The first virtual chunk may have an optimizer of its own.
    if (mesh.size_of("vpp") == 1) chain.resize(1);
    if (are_apart) chain.push_back(were_apart ? saved.back() : optimizer_for_experts(checkpoint, saved.front()));
    if (chain.size() == saved.size() && are_apart == were_apart) return;
    replace_chain(checkpoint, chain);
    if (flag_in(optimizer::value_at(checkpoint, "content_metadata"), "chained_optim_avoid_prefix") != true) {
        number_chained_tensors(checkpoint, chain.size());
    }
}

}  // namespace shardwright::megatron
