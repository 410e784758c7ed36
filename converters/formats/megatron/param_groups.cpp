#include "converters/formats/megatron/param_groups.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/torch/saved_array.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/value_builder.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::megatron {
namespace {

bool group_says(const optimizer::Values& group, std::string_view key, bool wanted = true) {
    const Value value = group.find(key);
    return value.is(ValueKind::boolean) && value.as_boolean() == wanted;
}

bool is_text_of(ValueRef value, std::string_view text) {
    return value.is(ValueKind::text) && value.as_string() == text;
}

/// What the weight decay of a parameter is multiplied by.
double decay_factor_of(const std::string& name, std::size_t axes, ValueRef args) {
    static const RE2 norm(R"((norm\.|layer_norm_)weight$)");
    static const RE2 qk_norm(R"([qk]_layernorm\.)");
    const ValueRef of_norms = args.plain().find("rmsnorm_weight_decay_mult");
    if (of_norms.is(ValueKind::real) && is_text_of(args.plain().find("normalization"), "RMSNorm") &&
        RE2::PartialMatch(name, norm)) {
        return of_norms.as_real();
    }
    const ValueRef rule = args.plain().find("no_weight_decay_cond_type");
    const bool decays_qk_norms = flag_in(args, "apply_wd_to_qk_layernorm") == true || is_text_of(rule, "qwen3_next") ||
                                 is_text_of(rule, "apply_wd_to_qk_layernorm");
    if (decays_qk_norms && RE2::PartialMatch(name, qk_norm)) return 1;
    return axes == 1 || name.ends_with(".bias") ? 0 : 1;
}

/// Megatron-LM did for an embedding with a spread of its own, until its groups got a `default_config`.
bool spares_embedding(std::span<const optimizer::Values> groups, ValueRef args) {
    return !groups.empty() && !groups.front().find("default_config") && args.plain().find("tokenizer_type") &&
           args.plain().find("embedding_init_method_std").is(ValueKind::real);
}

}  // namespace

ValueRef inner_optimizer(ValueRef member) {
    const ValueRef inner = member.plain().find("optimizer");
    return (inner ? inner : member).plain();
}

std::vector<optimizer::Values> groups_in(ValueRef member) {
    const ValueRef saved = inner_optimizer(member).find("param_groups").plain();
    std::vector<optimizer::Values> groups;
    for (std::size_t i = 0; saved.is(ValueKind::list) && i < saved.size(); ++i) {
        groups.push_back(optimizer::Values::of(saved[i]));
    }
    return groups;
}

Value with_groups(ValueRef member, std::span<const optimizer::Values> groups) {
    ValueBuilder builder;
    std::vector<ValueBuilder::Id> list;
    for (const optimizer::Values& group : groups) list.push_back(builder.copy(group.dict()));
    ValueBuilder::Id edited = builder.edited(inner_optimizer(member), {{"param_groups", builder.list(list)}});
    if (member.plain().find("optimizer")) edited = builder.edited(member, {{"optimizer", edited}});
    return std::move(builder).finish(edited);
}

bool is_for_experts(const optimizer::Values& group) {
    return group_says(group, "is_expert_parallel");
}

bool is_for_experts(ValueRef member) {
    const std::vector<optimizer::Values> groups = groups_in(member);
    return !groups.empty() && is_for_experts(groups.front());
}

double decay_mark_of(const optimizer::Values& group) {
    return group.number("wd_mult").value_or(group.number("pre_wd_mult").value_or(1));
}

std::optional<std::int64_t> count_of(ValueRef value) {
    if (value.is(ValueKind::integer)) return value.as_integer();
    if (value.is(ValueKind::real)) {
        const double number = value.as_real();
        return number >= 0 && number < 0x1p53 ? std::optional(static_cast<std::int64_t>(number)) : std::nullopt;
    }
    const std::optional<torch::SavedArray> array = torch::saved_array(value);
    const auto blobs = blobs_in(value);
    if (!array || !array->shape.empty() || blobs.size() != 1) return std::nullopt;
    StoredArray stored{blobs.front().as_blob(), array->offset, {}, array->encoding};
    auto source = std::make_shared<StoredTensor>(array->dtype, Dims(), std::vector{Shard{Box(), stored.record.source}},
                                                 [stored](const Shard&, std::size_t) { return stored; });
    return optimizer::count_in({{"step", {}}, array->dtype, {}, std::move(source), {}});
}

std::optional<std::int64_t> step_in(ValueRef member) {
    std::optional<std::int64_t> step = count_of(inner_optimizer(member).find("state").plain().find("common_step"));
    // A group that is empty on the saving rank may lag behind.
    for (const optimizer::Values& group : groups_in(member)) step = std::max(step, count_of(group.find("step")));
    return step;
}

bool is_an_experts(std::string_view parameter) {
    return parameter.find(".experts.") != std::string_view::npos;
}

std::optional<std::size_t> group_of(std::span<const optimizer::Values> groups, const std::string& name,
                                    std::size_t axes, ValueRef args) {
    const auto is_indexers = [](const optimizer::Values& group) { return group_says(group, "is_dsa_indexer"); };
    const auto is_experts = [](const optimizer::Values& group) { return is_for_experts(group); };
    const bool wants_experts = is_an_experts(name) && std::ranges::any_of(groups, is_experts);
    const bool wants_indexers = name.find(".indexer.") != std::string::npos && std::ranges::any_of(groups, is_indexers);
    const bool has_own_rate = args.plain().find("decoupled_lr").is(ValueKind::real) &&
                              (name.ends_with("word_embeddings.weight") || name.ends_with("output_layer.weight"));
    const double decay = spares_embedding(groups, args) && name.find("embedding") != std::string::npos
                             ? 0
                             : decay_factor_of(name, axes, args);
    std::optional<std::size_t> found;
    for (std::size_t i = 0; i < groups.size(); ++i) {
        const optimizer::Values& group = groups[i];
        const bool is_decoupled = group_says(group, "is_decoupled_lr") || group_says(group, "default_config", false);
        if (is_experts(group) != wants_experts || is_indexers(group) != wants_indexers ||
            is_decoupled != has_own_rate || decay_mark_of(group) != decay) {
            continue;
        }
        if (found && !groups[*found].differences(group).empty()) return std::nullopt;
        found = found.value_or(i);
    }
    return found;
}

}  // namespace shardwright::megatron
