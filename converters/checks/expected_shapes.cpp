#include "converters/checks/expected_shapes.h"

#include <algorithm>
#include <array>

#include "converters/model/hf_family.h"
#include "converters/transforms/translate/model_shape.h"

namespace shardwright::checks {
namespace {

using recipes::ModelShape;
using recipes::Settings;

/// What comes before `name` in the only weight whose name ends so.
std::optional<std::string> root_of(std::span<const std::string_view> weights, std::string_view name) {
    std::vector<std::string_view> roots;
    for (const std::string_view weight : weights) {
        if (!weight.ends_with(name)) continue;
        const std::string_view root = weight.substr(0, weight.size() - name.size());
        if (root.empty() || root.ends_with('.')) roots.push_back(root);
    }
    return roots.size() == 1 ? std::optional<std::string>(roots.front()) : std::nullopt;
}

std::int64_t size_in(const Settings& settings, Settings::Names names) {
    const ValueRef field = settings.field(names);
    return field.is(ValueKind::integer) ? settings.size(names).value_or(0) : 0;  // Some give a list, by layer.
}

}  // namespace

std::optional<ExpectedShapes> shapes_expected_by_trainer(const Settings& args,
                                                         std::span<const std::string_view> weights) {
    const std::optional<std::string> root = root_of(weights, "embedding.word_embeddings.weight");
    if (!args || !root) return std::nullopt;
    const ModelShape shape = ModelShape::of(args, {});
    const std::int64_t hidden = size_in(args, {"hidden_size"});
    const std::int64_t vocabulary = size_in(args, {"padded_vocab_size"});
    const bool is_plain =
        !args.flag({"multi_latent_attention"}).value_or(false) && !args.flag({"attention_output_gate"}).value_or(false);
    const std::int64_t head = is_plain ? shape.head_size : 0;
    const bool has_one_mlp = shape.experts == 0 && !args.flag({"heterogeneous_block_specs"}).value_or(false);
    ExpectedShapes expected{
        .label = args.label(),
        .root = *root,
        .extents = {{"word_embeddings.weight", -1, hidden, "hidden_size"},
                    {"word_embeddings.weight", -2, vocabulary, "padded_vocab_size"},
                    {"output_layer.weight", -1, hidden, "hidden_size"},
                    {"output_layer.weight", -2, vocabulary, "padded_vocab_size"},
                    {".self_attention.linear_qkv.weight", -2, (shape.heads.query + 2 * shape.heads.key_value) * head,
                     "the heads and query groups"},
                    {".self_attention.linear_proj.weight", -1, shape.heads.query * head, "the attention heads"},
                    {".self_attention.linear_proj.weight", -2, hidden, "hidden_size"},
                    {".mlp.linear_fc2.weight", -1, has_one_mlp ? size_in(args, {"ffn_hidden_size"}) : 0,
                     "ffn_hidden_size"},
                    {".experts.experts.linear_fc2.weight", -3, shape.experts, "num_experts"}},
        .layers_key = "decoder.layers.",
        .layers = shape.layers,
        .output = shape.is_tied.value_or(true) ? "" : "output_layer.weight"};
    expected.partners = {{".linear_fc1.weight", ".linear_fc2.weight"},
                         {".linear_fc2.weight", ".linear_fc1.weight"},
                         {".linear_qkv.weight", ".linear_proj.weight"}};
    if (is_plain) {
        expected.partners.emplace_back(".self_attention.linear_proj.weight", ".self_attention.linear_qkv.weight");
    }
    return expected;
}

std::optional<ExpectedShapes> shapes_expected_by_hf(const Settings& whole, std::span<const std::string_view> weights) {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 3> spellings{
        {{"embed_tokens.weight", "layers."},
         {"wte.weight", "h."},
         {"embeddings.word_embeddings.weight", "encoder.layer."}}};
    const auto* spelling =
        std::ranges::find_if(spellings, [&](const auto& names) { return root_of(weights, names.first).has_value(); });
    // The embedding may be the very thing that is lost.
    const std::optional<std::string> root =
        root_of(weights, spelling != spellings.end() ? spelling->first : "layers.0.self_attn.o_proj.weight");
    if (spelling == spellings.end()) spelling = spellings.begin();
    if (!whole || !root) return std::nullopt;
    const Settings nested = whole.section({"text_config"});
    const Settings& config = nested ? nested : whole;
    const ModelShape shape = ModelShape::of({}, config);
    const std::int64_t hidden = size_in(config, {"hidden_size", "n_embd"});
    // A nested config leaves out whatever has its family's default value, so nothing may be inferred there.
    const std::int64_t head = nested ? size_in(config, {"head_dim"}) : shape.head_size;
    const std::int64_t queries = shape.heads.query * head;
    const std::int64_t keys = (nested ? size_in(config, {"num_key_value_heads"}) : shape.heads.key_value) * head;
    const std::int64_t mlp = size_in(config, {"intermediate_size"});
    ExpectedShapes expected{.label = config.label(),
                            .root = *root,
                            .extents = {{spelling->first, -1, hidden, "hidden_size"},
                                        {spelling->first, -2, size_in(config, {"vocab_size"}), "vocab_size"},
                                        {"lm_head.weight", -2, size_in(config, {"vocab_size"}), "vocab_size"},
                                        {".self_attn.q_proj.weight", -2, queries, "num_attention_heads"},
                                        {".self_attn.q_proj.weight", -1, hidden, "hidden_size"},
                                        {".self_attn.k_proj.weight", -2, keys, "num_key_value_heads"},
                                        {".self_attn.v_proj.weight", -2, keys, "num_key_value_heads"},
                                        {".self_attn.o_proj.weight", -2, hidden, "hidden_size"},
                                        {".mlp.gate_proj.weight", -2, mlp, "intermediate_size"},
                                        {".mlp.up_proj.weight", -2, mlp, "intermediate_size"},
                                        {".mlp.down_proj.weight", -1, mlp, "intermediate_size"}},
                            .layers_key = spelling->second,
                            .layers = size_in(config, {"num_hidden_layers", "n_layer"}),
                            .optional_layers = size_in(config, {"num_nextn_predict_layers"}),
                            .experts = size_in(config, {"num_local_experts", "num_experts", "n_routed_experts"}),
                            .output = recipes::class_of(whole).ends_with("ForCausalLM") && !shape.is_tied.value_or(true)
                                          ? "lm_head.weight"
                                          : "",
                            .is_certain = false};
    return expected;
}

}  // namespace shardwright::checks
