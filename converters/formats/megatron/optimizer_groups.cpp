#include "converters/formats/megatron/optimizer_groups.h"

#include <algorithm>

#include "converters/formats/megatron/settings.h"
#include "converters/formats/torch/torch.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::megatron {
namespace {

/// Gives the item `name`, which is added if need be, what `make` makes of its value.
void remake_item(Checkpoint& checkpoint, const std::string& name,
                 const std::function<ValueBuilder::Id(ValueBuilder&, ValueRef)>& make) {
    const auto item = std::ranges::find(checkpoint.items, name, &Item::name);
    const bool is_new = item == checkpoint.items.end();
    ValueBuilder builder;
    const Value old = is_new ? Value() : item->load();
    const ValueBuilder::Id made = make(builder, old);
    const Value value = std::move(builder).finish(made);
    if (is_new) {
        checkpoint.items.push_back(make_item({name, {}, torch::next_position(checkpoint)}, value));
    } else {
        *item = make_item(*item, value);
    }
}

}  // namespace

std::string state_name(std::string_view kind, std::string_view weight) {
    return fmt::format("optimizer.state.{}.{}", kind, weight);
}

void set_reshardable_optimizers(Checkpoint& checkpoint, const std::vector<Value>& chain) {
    static constexpr std::string_view sharding_type = "fully_reshardable";
    remake_item(checkpoint, "optimizer", [&](ValueBuilder& builder, ValueRef old) {
        std::vector<ValueBuilder::Id> states;
        states.reserve(chain.size());
        for (const Value& state : chain) {
            states.push_back(builder.edited(state, {{"param_state_sharding_type", builder.text(sharding_type)}}));
        }
        const ValueBuilder::Id whole = states.size() == 1 ? states.front() : builder.dict_by_number(states);
        // NeMo has a list of optimizers, as Lightning does.
        return old.is(ValueKind::list) && checkpoint.format == "nemo" ? builder.list({whole}) : whole;
    });
    remake_item(checkpoint, "content_metadata", [&](ValueBuilder& builder, ValueRef old) {
        const std::vector<ValueBuilder::Member> members{
            {"distrib_optim_sharding_type", builder.text(sharding_type)},
            {"distrib_optim_fully_reshardable_mem_efficient", ValueBuilder::boolean(false)},
            {"chained_optim_avoid_prefix", ValueBuilder::boolean(true)}};
        return old.plain().is(ValueKind::dict) ? builder.edited(old, members) : builder.dict(members);
    });
    edit_args(checkpoint, {{"dist_ckpt_optim_fully_reshardable", true}});
}

}  // namespace shardwright::megatron
