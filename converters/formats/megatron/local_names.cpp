#include "converters/formats/megatron/local_names.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/common_state.h"

namespace shardwright::megatron {

LayerSpec LayerSpec::of(ValueRef args) {
    const ValueRef implementation = args.plain().find("transformer_impl");
    const bool is_fused = implementation.is(ValueKind::text) && implementation.as_string() != "local";
    return {is_fused, is_fused && flag_in(args, "moe_grouped_gemm").value_or(false)};
}

bool is_for_transformer_engine(const Checkpoint& checkpoint) {
    if (checkpoint.settings.plain().find("transformer_impl")) return LayerSpec::of(checkpoint.settings).has_fused_norms;
    const auto has = [&](std::string_view end) {
        return std::ranges::any_of(checkpoint.tensors,
                                   [&](const Tensor& tensor) { return tensor.name.ends_with(end); });
    };
    // The keys differ only for the norm before the experts, and for those inside latent attention.
    return (!has(".router.weight") || has(".pre_mlp_layernorm.weight")) &&
           (!has(".kv_layernorm.weight") || has(".indexer.k_norm.weight"));
}

std::string local_key(std::string key, std::optional<std::int64_t> expert, const LayerSpec& spec) {
    static const RE2 stacked_experts(R"(\.experts\.experts\.)");
    static const RE2 attention_norm(R"(^self_attention\.linear_qkv\.layer_norm_)");
    static const RE2 mlp_norm(R"(^mlp\.linear_fc1\.layer_norm_)");
    if (expert && spec.has_grouped_experts) {
        RE2::Replace(&key, stacked_experts, ".experts.");
        key += std::to_string(*expert);
    } else if (expert) {
        RE2::Replace(&key, stacked_experts, fmt::format(".experts.local_experts.{}.", *expert));
    } else if (!spec.has_fused_norms) {
        RE2::Replace(&key, attention_norm, "input_layernorm.");
        RE2::Replace(&key, mlp_norm, "pre_mlp_layernorm.");
    }
    return key;
}

std::string extra_state_of(const std::string& local_name) {
    static const RE2 weight(R"((.*\.linear_\w+)\.weight0?)");
    std::string module;
    return RE2::FullMatch(local_name, weight, &module) ? module + "._extra_state" : "";
}

}  // namespace shardwright::megatron
