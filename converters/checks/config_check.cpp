#include "converters/checks/config_check.h"

#include <algorithm>
#include <array>
#include <set>

#include "converters/recipes/megatron_args.h"
#include "core/analysis/checks/file_finder.h"
#include "core/analysis/checks/index_checks.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"

namespace shardwright::checks {
namespace {

using recipes::ModelShape;
using recipes::Settings;

/// The families whose shapes follow from config.json as they are worked out here. In another, a shape that does not
/// may be by design, as a gate inside the query projection is.
constexpr auto known_families = std::to_array<std::string_view>(
    {"bert", "gemma", "gemma2", "gemma3_text", "gpt2", "granite", "llama", "mistral", "mixtral", "olmo", "olmo2",
     "phi3", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "smollm3"});

/// The extent of one axis of the weights whose names end in a certain way.
struct Extent {
    std::string_view end_of_name;
    int axis;               ///< From the end, so that it holds for stacked layers too.
    std::int64_t expected;  ///< 0 if the settings do not say.
    std::string_view meaning;
};

/// What a model's settings promise of the weights below one prefix.
struct Promise {
    std::string label;
    std::string root;
    std::vector<Extent> extents;
    std::string_view layers_key;
    std::int64_t layers = 0;
    /// Layers for predicting further tokens, which may be stored after the others.
    std::int64_t optional_layers = 0;
    std::int64_t experts = 0;
    /// The end of the name of an output layer that must be there, if any.
    std::string_view output = {};
    bool is_certain = true;
    /// Names below the root that must be there.
    std::vector<std::string_view> required = {};
    /// Where a name ends in the first, one that ends in the second must be there too.
    std::vector<std::pair<std::string_view, std::string_view>> partners = {};
    /// Whether a module that one numbered layer has must be in all.
    bool has_alike_layers = false;
};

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

std::optional<Promise> promise_of_trainer(const Settings& args, std::span<const std::string_view> weights) {
    const std::optional<std::string> root = root_of(weights, "embedding.word_embeddings.weight");
    if (!args || !root) return std::nullopt;
    const ModelShape shape = ModelShape::of(args, {});
    const std::int64_t hidden = size_in(args, {"hidden_size"});
    const std::int64_t vocabulary = size_in(args, {"padded_vocab_size"});
    const bool is_plain =
        !args.flag({"multi_latent_attention"}).value_or(false) && !args.flag({"attention_output_gate"}).value_or(false);
    const std::int64_t head = is_plain ? shape.head_size : 0;
    const bool has_one_mlp = shape.experts == 0 && !args.flag({"heterogeneous_block_specs"}).value_or(false);
    Promise promise{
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
    promise.partners = {{".linear_fc1.weight", ".linear_fc2.weight"},
                        {".linear_fc2.weight", ".linear_fc1.weight"},
                        {".linear_qkv.weight", ".linear_proj.weight"}};
    if (is_plain) {
        promise.partners.emplace_back(".self_attention.linear_proj.weight", ".self_attention.linear_qkv.weight");
    }
    return promise;
}

bool is_causal_model(const Settings& config) {
    const ValueRef classes = config.field({"architectures"});
    return classes.is(ValueKind::list) && classes.size() > 0 && classes[0].is(ValueKind::text) &&
           classes[0].as_string().ends_with("ForCausalLM");
}

std::optional<Promise> promise_of_hf(const Settings& whole, std::span<const std::string_view> weights) {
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
    const bool is_known = std::ranges::count(known_families, config.text({"model_type"})) > 0;
    Promise promise{.label = config.label(),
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
                    .output = is_causal_model(whole) && !shape.is_tied.value_or(true) ? "lm_head.weight" : "",
                    .is_certain = is_known};
    promise.has_alike_layers = is_known && !shape.has_unlike_layers;
    if (is_known && spelling == spellings.begin()) {
        promise.required = {"embed_tokens."};
        // OLMo's norms have no weights.
        if (config.text({"model_type"}) != "olmo") promise.required.emplace_back("norm.");
    }
    return promise;
}

/// The number with which `text` starts, if a dot follows it.
std::optional<std::int64_t> leading_number(std::string_view text) {
    return parse_integer(text.substr(0, text.find('.')));
}

class Comparer {
public:
    Comparer(const Checkpoint& checkpoint, std::span<const std::string_view> weights, const Promise& promise)
        : weights_(weights), promise_(promise), layers_start_(promise.root + std::string(promise.layers_key)) {
        for (const Tensor& tensor : checkpoint.tensors) {
            const bool belongs = tensor.name.starts_with(promise.root) || tensor.name.ends_with("lm_head.weight");
            if (belongs && role_of(tensor.name) == Role::model) compare_shape(tensor);
        }
        compare_counts();
        // What a lost file held need not be known by name.
        if (checkpoint.damage.empty()) look_for_missing();
    }

    std::vector<Finding> findings;
    std::size_t compared = 0;

private:
    void require(const std::string& start_of_name) {
        const auto next = std::ranges::lower_bound(weights_, std::string_view(start_of_name));
        if (next != weights_.end() && next->starts_with(start_of_name)) return;
        findings.push_back({fmt::format("it is missing from the model that {} describes", promise_.label),
                            start_of_name.ends_with('.') ? start_of_name + "weight" : start_of_name});
    }

    void look_for_missing() {
        const auto is_output = [&](std::string_view name) { return name.ends_with(promise_.output); };
        if (!promise_.output.empty() && std::ranges::none_of(weights_, is_output)) {
            findings.push_back({fmt::format("it is missing, and is not tied to the embedding in {}", promise_.label),
                                std::string(promise_.output)});
        }
        for (const std::string_view name : promise_.required) require(promise_.root + std::string(name));
        std::set<std::string_view> layers;
        std::set<std::string_view> modules;
        for (std::string_view name : weights_) {
            if (!name.starts_with(layers_start_) || !name.ends_with(".weight")) continue;
            for (const auto& [one, other] : promise_.partners) {
                if (name.ends_with(one)) require(fmt::format("{}{}", name.substr(0, name.size() - one.size()), other));
            }
            name.remove_prefix(layers_start_.size());
            if (!promise_.has_alike_layers || !leading_number(name)) continue;
            layers.insert(name.substr(0, name.find('.')));
            modules.insert(name.substr(name.find('.'), name.rfind('.') + 1 - name.find('.')));
        }
        for (const std::string_view layer : layers) {
            for (const std::string_view module : modules) require(fmt::format("{}{}{}", layers_start_, layer, module));
        }
    }

    void compare_shape(const Tensor& tensor) {
        // Quantised weights may be packed, and empty ones are another check's finding.
        const bool is_packed = kind_of(tensor.dtype) != NumberKind::floating ||
                               (!tensor.quantized_with.empty() && width_of(tensor.dtype) > 1);
        if (is_packed || volume(tensor.shape) == 0) return;
        for (const Extent& extent : promise_.extents) {
            if (!tensor.name.ends_with(extent.end_of_name)) continue;
            expect(tensor, std::ssize(tensor.shape) + extent.axis, extent.expected, extent.meaning);
        }
        const std::string_view name = tensor.name;
        const bool is_stacked = name.starts_with(layers_start_) && name.ends_with("weight") &&
                                !leading_number(name.substr(layers_start_.size()));
        if (is_stacked) expect(tensor, 0, promise_.layers, "the number of layers");
    }

    void expect(const Tensor& tensor, std::int64_t axis, std::int64_t expected, std::string_view meaning) {
        if (expected == 0) return;
        ++compared;
        if (axis >= 0 && axis < std::ssize(tensor.shape) && tensor.shape[axis] == expected) return;
        findings.push_back(finding_about(
            tensor, fmt::format("its shape is {}, but by {} in {} axis {} has {}", format_shape(tensor.shape), meaning,
                                promise_.label, std::max<std::int64_t>(axis, 0), expected)));
    }

    void compare_counts() {
        constexpr std::string_view experts_key = ".experts.";
        std::set<std::int64_t> layers;
        std::map<std::string_view, std::set<std::int64_t>> experts;
        for (const std::string_view name : weights_) {
            if (!name.starts_with(layers_start_)) continue;
            if (const auto layer = leading_number(name.substr(layers_start_.size()))) layers.insert(*layer);
            const std::size_t at = name.find(experts_key);
            if (at == std::string_view::npos) continue;
            const std::size_t end = at + experts_key.size();
            if (const auto expert = leading_number(name.substr(end))) experts[name.substr(0, end)].insert(*expert);
        }
        expect_count(layers_start_, layers, "layer", promise_.layers, promise_.optional_layers);
        for (const auto& [start, numbers] : experts) expect_count(start, numbers, "expert", promise_.experts, 0);
    }

    void expect_count(std::string_view start, const std::set<std::int64_t>& numbers, std::string_view noun,
                      std::int64_t expected, std::int64_t optional) {
        if (numbers.empty() || expected == 0) return;
        ++compared;
        const std::int64_t last = *numbers.rbegin();
        if (std::ssize(numbers) >= expected && last < expected + optional) return;
        findings.push_back({fmt::format("the weights are of {}, numbered up to {}, but {} gives {}",
                                        counted(numbers.size(), noun), last, promise_.label, expected),
                            std::string(start) + "*"});
    }

    std::span<const std::string_view> weights_;
    const Promise& promise_;
    std::string layers_start_;
};

Check compare(const Checkpoint& checkpoint) {
    const Settings args = Settings::of_trainer(checkpoint);
    const Settings config = Settings::of_hf(checkpoint);
    if (!args && !config) return skipped("config", "There is no config.json, and no arguments were saved");
    const std::vector<std::string_view> weights = weight_names(checkpoint);
    if (std::ranges::any_of(weights, is_of_adapter)) {
        return skipped("config", "An adapter has only some of the weights");
    }
    std::optional<Promise> promise;
    try {
        promise = promise_of_trainer(args, weights);
        if (!promise) promise = promise_of_hf(config, weights);
    } catch (const Error& error) {
        return skipped("config", error.what());  // Some models have a list where most have a number.
    }
    const char* unknown = "No rule relates the names of these weights to the model's settings";
    if (!promise) return skipped("config", unknown);
    Comparer comparer(checkpoint, weights, *promise);
    if (comparer.compared == 0 && comparer.findings.empty()) return skipped("config", unknown);
    std::string if_any = fmt::format("Not as in {}: {}{}", promise->label, extent_of(comparer.findings),
                                     promise->is_certain ? "" : ", which may be by design in this kind of model");
    return verdict("config", std::move(comparer.findings), promise->is_certain ? CheckStatus::fail : CheckStatus::warn,
                   fmt::format("It agrees in {} with {}", counted(comparer.compared, "size"), promise->label),
                   std::move(if_any));
}

}  // namespace

Check check_config(Checkpoint checkpoint) {
    try {
        recipes::recover_args(checkpoint);
        return compare(checkpoint);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::unsupported) return skipped("config", error.what());
        if (error.kind() != ErrorKind::damaged) throw;
        checkpoint.files = checkpoint.side_files;
        return {"config", CheckStatus::fail, "The model's settings cannot be read",
                FileFinder(checkpoint).findings_of({error.what(), {}})};
    }
}

}  // namespace shardwright::checks
