#include "converters/transforms/translate/hf_base.h"

#include "converters/formats/safetensors/safetensors.h"
#include "converters/formats/torch/torch.h"
#include "converters/model/config_json.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/translate/hf_export.h"
#include "converters/transforms/translate/hf_names.h"
#include "core/base/error.h"

namespace shardwright::recipes {
namespace {

/// A base is often downloaded without its weights, or with pointers in their place.
std::vector<Tensor> weights_beside(const std::filesystem::path& path) {
    try {
        const Location location = Location::of(path);
        if (!location.file.empty()) return {};
        const bool has_pickle =
            location.folder->has_file("pytorch_model.bin") || location.folder->has_file("pytorch_model.bin.index.json");
        const bool has_safetensors = safetensors::detect(location);
        if (!has_safetensors && !has_pickle) return {};
        Checkpoint weights = has_safetensors ? safetensors::open(location) : torch::open(location);
        return weights.damage.empty() ? std::move(weights.tensors) : std::vector<Tensor>();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return {};
    }
}

}  // namespace

Checkpoint open_base(const std::filesystem::path& path) {
    Checkpoint base;
    base.label = path.string();
    add_hf_assets(base, path);
    if (Settings::of_hf(base)) base.tensors = weights_beside(path);
    return base;
}

void hold_to_base(Checkpoint& hf, const Checkpoint& base) {
    const Settings config = Settings::of_hf(base);
    const HfFamily* family = HfFamily::of(config);
    if (base.tensors.empty() || (family != nullptr && !family->layer.empty())) return;
    const Tensor* old = base.find_tensor(embedding_name_of(base));
    const Tensor* trained = hf.find_tensor(embedding_name_of(hf));
    if (old != nullptr && trained != nullptr && old->shape.size() == 2 && trained->shape.size() == 2 &&
        trained->shape[0] != old->shape[0] && trained->shape[0] > 0 &&
        language_settings(config).size({"vocab_size"}) == old->shape[0]) {
        config_json::edit(hf, "vocab_size", std::to_string(trained->shape[0]));
    }
    for (Diagnostic& harmful : harms_of(compare_with_base(hf, base, config), base.label)) {
        hf.notices.push_back(if_exported(std::move(harmful)));
    }
}

}  // namespace shardwright::recipes
