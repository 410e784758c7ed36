#include "converters/transforms/translate/hf_export.h"

#include <algorithm>
#include <set>

#include "converters/model/config_json.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/quantize/quantization_config.h"
#include "converters/transforms/translate/hf_config.h"
#include "converters/transforms/translate/matching.h"
#include "converters/transforms/translate/translate.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/select.h"

namespace shardwright::recipes {
namespace {

bool is_known_family(const Settings& config) {
    const std::string type = config.text({"model_type"});
    return std::ranges::any_of(built_in_recipes(),
                               [&](const Recipe& recipe) { return std::ranges::count(recipe.model_types, type) > 0; });
}

void drop_stale_quantization(Checkpoint& hf) {
    if (!has_stale_quantization_config(hf)) return;
    remove_quantization_config(hf);
    hf.notices.push_back(note("quantization-config-removed",
                              "config.json loses its quantization_config, since no weight is quantised."));
}

/// Any names pass for Hugging Face's beside a config.json. For the families that we know, that can be checked.
void require_familys_names(const Checkpoint& hf, const Settings& config) {
    const std::string type = config.text({"model_type"});
    const auto is_familys = [](const Tensor& tensor) {
        // The model without its head has no prefix.
        const std::string_view name = std::string_view(tensor.name).substr(tensor.name.starts_with("model.") ? 6 : 0);
        return (name.starts_with("layers.") && (name.ends_with(".weight") || name.ends_with(".bias"))) ||
               name == "embed_tokens.weight" || name == "norm.weight" || name == "lm_head.weight";
    };
    if (hf.tensors.empty() || std::ranges::any_of(hf.tensors, is_familys)) return;
    throw Error(ErrorKind::usage,
                "{}: transformers would find no weight of a {} model among names such as '{}'. Mend them with "
                "--strip-prefix or --rename.",
                hf.label, type, hf.tensors.front().name);
}

/// transformers fills a weight that it does not find with random numbers, and only logs that.
void note_missing_weights(Checkpoint& hf, const Settings& config) {
    if (hf.find_tensor("model.layers.0.self_attn.q_proj.weight") == nullptr) return;
    std::set<std::string_view> present;
    for (const Tensor& tensor : hf.tensors) present.insert(tensor.name);
    std::vector<std::string> missing{"model.embed_tokens.weight"};
    if (!config.flag({"tie_word_embeddings"}).value_or(true)) missing.emplace_back("lm_head.weight");
    const std::int64_t layers = std::min(config.size({"num_hidden_layers"}).value_or(0), std::ssize(hf.tensors));
    for (std::int64_t layer = 0; layer < layers; ++layer) {
        missing.push_back(fmt::format("model.layers.{}.input_layernorm.weight", layer));
    }
    std::erase_if(missing, [&](const std::string& name) {
        return present.contains(name) ||
               (name.ends_with("layernorm.weight") && !present.contains("model.layers.0.input_layernorm.weight"));
    });
    if (missing.empty()) return;
    hf.notices.push_back(warning("weights-missing",
                                 "config.json calls for {}, which transformers will make up at random.",
                                 quote_some(missing)));
}

/// transformers ties by config.json, and stores the shared tensor once.
void store_tied_head_once(Checkpoint& hf, const Settings& config) {
    const Tensor* head = hf.find_tensor("lm_head.weight");
    if (head == nullptr || !config.flag({"tie_word_embeddings"}).value_or(false)) return;
    const auto is_twin = [&](const Tensor& tensor) { return &tensor != head && tensor.source == head->source; };
    if (std::ranges::none_of(hf.tensors, is_twin)) return;
    omit(hf.omissions, "tied to the embedding by config.json", head->name);
    hf.tensors.erase(hf.tensors.begin() + (head - hf.tensors.data()));
}

}  // namespace

Checkpoint adapt_to_hf(Checkpoint checkpoint, ConversionOptions& /*options*/) {
    Checkpoint hf = translate(select(std::move(checkpoint), {.weights_only = true}), {.names = "hf"});
    keep_hf_assets(hf);
    const Settings config = Settings::of_hf(hf);
    if (!config) {
        throw Error(ErrorKind::usage,
                    "{} has no config.json, and no settings to make one from. Give it with --hf-assets, or use --to "
                    "safetensors --names hf for the weights alone.",
                    hf.label);
    }
    if (is_known_family(config)) {
        require_familys_names(hf, config);
        reconcile_config(hf, std::nullopt);
    }
    drop_stale_quantization(hf);
    store_tied_head_once(hf, config);
    note_missing_weights(hf, config);
    if (!has_tokenizer(hf) && hf.find_tensor("model.embed_tokens.weight") != nullptr) {
        hf.notices.push_back(
            warning("no-tokenizer", "The checkpoint has no tokenizer. --hf-assets FOLDER brings one along."));
    }
    for (Tensor& tensor : hf.tensors) tensor.path.clear();
    hf.metadata["format"] = "pt";
    return hf;
}

}  // namespace shardwright::recipes
