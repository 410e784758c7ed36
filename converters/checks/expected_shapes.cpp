#include "converters/checks/expected_shapes.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "converters/model/expected_tensors.h"
#include "converters/model/trainer_settings.h"
#include "core/base/checked.h"

namespace shardwright::checks {
namespace {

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

/// 0 unless it is one whole number. Some models give a list, by layer.
std::int64_t size_in(const Json& value) {
    return value.is_number_integer() ? std::max<std::int64_t>(value.get<std::int64_t>(), 0) : 0;
}

/// The first that the file itself gives. The defaults of a family that is not known cannot be guessed.
std::int64_t stated_size(const ModelConfig& config, std::initializer_list<std::string_view> names) {
    const auto* name = std::ranges::find_if(names, [&](std::string_view key) { return config.is_stated(key); });
    return name == names.end() ? 0 : size_in(config.value(*name));
}

}  // namespace

std::optional<ExpectedShapes> shapes_expected_by_trainer(const Checkpoint& checkpoint,
                                                         std::span<const std::string_view> weights) {
    const std::optional<std::string> root = root_of(weights, "embedding.word_embeddings.weight");
    const recipes::Settings file = recipes::Settings::of_trainer(checkpoint);
    if (!file || !root) return std::nullopt;
    const TrainerSettings args = TrainerSettings::of(file);
    const auto size = [&](std::string_view name) { return size_in(args.value(name)); };
    const std::int64_t hidden = size("hidden_size");
    const std::int64_t heads = size("num_attention_heads");
    const std::int64_t experts = size("num_moe_experts");
    const std::int64_t vocabulary = file.size({"padded_vocab_size"}).value_or(0);
    const bool is_plain = args.value("multi_latent_attention") != true && args.value("attention_output_gate") != true;
    const std::int64_t head = is_plain ? size("kv_channels") : 0;
    const bool has_one_mlp = experts == 0 && !file.flag({"heterogeneous_block_specs"}).value_or(false);
    const char* tying = "share_embeddings_and_output_weights";
    ExpectedShapes expected{
        .label = args.label(),
        .root = *root,
        .extents = {{"word_embeddings.weight", -1, hidden, "hidden_size"},
                    {"word_embeddings.weight", -2, vocabulary, "padded_vocab_size"},
                    {"output_layer.weight", -1, hidden, "hidden_size"},
                    {"output_layer.weight", -2, vocabulary, "padded_vocab_size"},
                    {".self_attention.linear_qkv.weight", -2,
                     checked_multiply(heads + 2 * size("num_query_groups"), head), "the heads and query groups"},
                    {".self_attention.linear_proj.weight", -1, heads * head, "the attention heads"},
                    {".self_attention.linear_proj.weight", -2, hidden, "hidden_size"},
                    {".mlp.linear_fc2.weight", -1, has_one_mlp ? size("ffn_hidden_size") : 0, "ffn_hidden_size"},
                    {".experts.experts.linear_fc2.weight", -3, experts, "num_experts"}},
        .layers_key = "decoder.layers.",
        .layers = size("num_layers"),
        .output = args.states(tying) && args.value(tying) == false ? "output_layer.weight" : ""};
    expected.partners = {{".linear_fc1.weight", ".linear_fc2.weight"},
                         {".linear_fc2.weight", ".linear_fc1.weight"},
                         {".linear_qkv.weight", ".linear_proj.weight"}};
    if (is_plain) {
        expected.partners.emplace_back(".self_attention.linear_proj.weight", ".self_attention.linear_qkv.weight");
    }
    return expected;
}

std::optional<ExpectedShapes> shapes_expected_by_hf(const ModelConfig& config,
                                                    std::span<const std::string_view> weights) {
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
    if (!config || !root) return std::nullopt;
    const std::int64_t hidden = stated_size(config, {"hidden_size", "n_embd"});
    const std::int64_t heads = stated_size(config, {"num_attention_heads"});
    std::int64_t head = stated_size(config, {"head_dim"});
    // A nested config leaves out whatever has its family's default value, so nothing may be inferred there.
    if (head == 0 && heads > 0 && !config.is_stated("text_config")) head = hidden / heads;
    const std::int64_t queries = checked_multiply(heads, head);
    const std::int64_t keys = checked_multiply(stated_size(config, {"num_key_value_heads"}), head);
    const std::int64_t mlp = stated_size(config, {"intermediate_size"});
    const std::int64_t vocabulary = stated_size(config, {"vocab_size"});
    const bool has_head = class_of(config).ends_with("ForCausalLM") && config.is_stated("tie_word_embeddings") &&
                          config.value("tie_word_embeddings") == false;
    return ExpectedShapes{.label = config.label(),
                          .root = *root,
                          .extents = {{spelling->first, -1, hidden, "hidden_size"},
                                      {spelling->first, -2, vocabulary, "vocab_size"},
                                      {"lm_head.weight", -2, vocabulary, "vocab_size"},
                                      {".self_attn.q_proj.weight", -2, queries, "num_attention_heads"},
                                      {".self_attn.q_proj.weight", -1, hidden, "hidden_size"},
                                      {".self_attn.k_proj.weight", -2, keys, "num_key_value_heads"},
                                      {".self_attn.v_proj.weight", -2, keys, "num_key_value_heads"},
                                      {".self_attn.o_proj.weight", -2, hidden, "hidden_size"},
                                      {".mlp.gate_proj.weight", -2, mlp, "intermediate_size"},
                                      {".mlp.up_proj.weight", -2, mlp, "intermediate_size"},
                                      {".mlp.down_proj.weight", -1, mlp, "intermediate_size"}},
                          .layers_key = spelling->second,
                          .layers = stated_size(config, {"num_hidden_layers", "n_layer"}),
                          .optional_layers = stated_size(config, {"num_nextn_predict_layers"}),
                          .experts = stated_size(config, {"num_local_experts", "num_experts", "n_routed_experts"}),
                          .output = has_head ? "lm_head.weight" : "",
                          .is_certain = false};
}

}  // namespace shardwright::checks
