#include "converters/formats/megatron/parameter_names.h"

#include <re2/re2.h>

namespace shardwright::megatron {

ParameterName ParameterName::parse(const std::string& name, bool has_separate_norms) {
    static const RE2 in_layer(R"(((?:.*\.)?(?:de|en)coder\.layers\.)(\d{1,6})\.(.*))");
    static const RE2 sequential_expert(R"((.*\.experts)\.local_experts\.(\d{1,6})\.(.*))");
    static const RE2 grouped_expert(R"((.*\.experts)\.(linear_fc[12]\.(?:weight|bias))(\d{1,6}))");
    ParameterName parsed;
    if (!RE2::FullMatch(name, in_layer, &parsed.block, &parsed.layer, &parsed.key)) parsed = {"", 0, name, {}};
    static const RE2 prediction_layer(R"(\.mtp_model_layer\.)");
    RE2::Replace(&parsed.key, prediction_layer, ".transformer_layer.");

    std::string experts;
    std::string rest;
    std::int64_t expert = 0;
    if (RE2::FullMatch(parsed.key, sequential_expert, &experts, &expert, &rest) ||
        RE2::FullMatch(parsed.key, grouped_expert, &experts, &rest, &expert)) {
        parsed.key = experts + ".experts." + rest;
        parsed.expert = expert;
    } else if (has_separate_norms) {
        static const RE2 attention_norm(R"((^|\.transformer_layer\.)input_layernorm\.)");
        static const RE2 mlp_norm(R"((^|\.transformer_layer\.)pre_mlp_layernorm\.)");
        RE2::Replace(&parsed.key, attention_norm, R"(\1self_attention.linear_qkv.layer_norm_)");
        RE2::Replace(&parsed.key, mlp_norm, R"(\1mlp.linear_fc1.layer_norm_)");
    }
    return parsed;
}

Split split_of(const std::string& key) {
    static const RE2 rows(R"((^|\.)(softmax_offset|(word_embeddings|output_layer|eh_proj|)"
                          R"(linear_(qkv|fc1|q|kv|q_proj|q_up_proj|kv_up_proj))\.(weight|bias))$)");
    static const RE2 columns(R"((^|\.)linear_(proj|fc2)\.weight$)");
    static const RE2 whole(R"((^|\.)((\w*layernorm\.|[eh]norm\.|layer_norm_)(weight|bias)|)"
                           R"(linear_(proj|fc2)\.bias|position_embeddings\.weight|router\.\w+)$)");
    if (RE2::PartialMatch(key, rows)) return Split::rows;
    if (RE2::PartialMatch(key, columns)) return Split::columns;
    return RE2::PartialMatch(key, whole) ? Split::none : Split::unknown;
}

std::string second_layer_of(const std::string& key) {
    static const RE2 first_layer(R"((.*)linear_fc1\.(?:weight|bias))");
    std::string mlp;
    return RE2::FullMatch(key, first_layer, &mlp) ? mlp + "linear_fc2.weight" : "";
}

}  // namespace shardwright::megatron
