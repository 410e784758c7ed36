#include "converters/transforms/translate/hf_export.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "converters/model/config_json.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/quantize/quantization_config.h"
#include "converters/transforms/translate/hf_config.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/translate.h"
#include "core/base/error.h"
#include "core/base/json_reader.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/select.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

constexpr auto codes_of_exports =
    std::to_array<Code>({"weights-missing", "weight-shape", "weights-unused", "names-unverified"});

/// Whether config.json was saved with these very weights, and not given as an asset or kept by a trainer.
bool has_own_config(const Checkpoint& hf) {
    using std::filesystem::path;
    return !hf.format.starts_with("megatron") && hf.format != "nemo" &&
           path(side_file(hf, "config.json")->label()).parent_path() == (path(hf.label) / "").parent_path();
}

void drop_stale_quantization(Checkpoint& hf) {
    if (!has_stale_quantization_config(hf)) return;
    if (has_own_config(hf) && find_code(hf.notices, "dequantised") == nullptr) {
        hf.notices.push_back(warning("quantization-config-kept",
                                     "config.json keeps its quantization_config, although no weight has scales. "
                                     "Remove it if the model is not meant to be quantised as it loads."));
        return;
    }
    remove_quantization_config(hf);
    hf.notices.push_back(note("quantization-config-removed",
                              "config.json loses its quantization_config, since no weight is quantised."));
}

/// The tensors that PEFT has put in or beside the layers of a model. Some models' own code has such layers too.
std::vector<std::string> adapters_tensors(const Checkpoint& hf, const Settings& config) {
    const bool has_own_code = config.field({"auto_map"}) && HfFamily::of(config) == nullptr;
    std::vector<std::string> names;
    for (const Tensor& tensor : hf.tensors) {
        const auto keys = split(tensor.name, '.');
        const bool is_pefts = std::ranges::any_of(keys, [](std::string_view key) {
            return key == "base_layer" || key == "lora_A" || key == "lora_B" || key.starts_with("lora_embedding_");
        });
        if (is_pefts && (!has_own_code || std::ranges::count(keys, "default") > 0)) names.push_back(tensor.name);
    }
    return names;
}

void check_weights(Checkpoint& hf, const Settings& config) {
    if (const auto names = adapters_tensors(hf, config); !names.empty()) {
        hf.notices.push_back(harm(
            "adapter-unmerged",
            "{} are of a LoRA adapter that is not merged, so transformers would make up the adapted layers at random. "
            "Merge it with `shardwright merge BASE CHECKPOINT TARGET --alpha N`.",
            quote_some(names)));
        return;
    }
    bool has_base_faults = false;
    for (Diagnostic& notice : hf.notices) {
        if (std::ranges::count(codes_of_exports, notice.code) == 0) continue;
        notice.severity = Severity::harm;
        has_base_faults = has_base_faults || notice.code != Code("names-unverified");
    }
    if (has_base_faults) return;
    const std::optional<WeightReport> report = compare_with_family(hf, config);
    append(hf.notices, harms_of(report ? report->faults : evident_faults(hf, config), config.label()));
}

/// Whether the rows of the embedding are the vocabulary's size. Some families have further rows.
bool has_plain_vocabulary(const Checkpoint& hf, const Settings& config) {
    if (HfFamily::of(config) != nullptr) return true;
    const Tensor* embedding = hf.find_tensor("model.embed_tokens.weight");
    const Tensor* head = hf.find_tensor("lm_head.weight");
    return embedding != nullptr && config.field({"vocab_size"}) && !config.field({"auto_map"}) &&
           (head != nullptr ? head->shape == embedding->shape : is_tied_by(config) == true);
}

/// Python reads neither comments nor a byte-order mark.
void make_plain_json(Checkpoint& hf) {
    for (const char* name : {"config.json", "generation_config.json", "tokenizer_config.json"}) {
        const SharedSource file = side_file(hf, name);
        if (!file) continue;
        const std::string bytes = file->read_all(64 * mebibyte);
        std::string plain = in_context(file->label(), [&] { return without_json_comments(bytes); });
        if (plain != bytes) set_side_file(hf, memory_source(std::move(plain), name, file->label()));
    }
}

}  // namespace

Diagnostic if_exported(Diagnostic harmful) {
    harmful.severity = Severity::note;
    return harmful;
}

Diagnostics harms_of(std::span<const WeightFault> faults, const std::string& label) {
    const auto names_with = [&](WeightFault::Kind kind) {
        std::vector<std::string> names;
        for (const WeightFault& fault : faults) {
            if (fault.kind == kind) names.push_back(fault.name);
        }
        return names;
    };
    const Remedy own_config{"hf-assets", "FOLDER", "Take the config.json of this very model"};
    Diagnostics harms;
    if (const auto names = names_with(WeightFault::Kind::missing); !names.empty()) {
        harms.push_back(
            harm("weights-missing",
                 "{} calls for {}, which the model lacks. transformers would make up what is missing at random.", label,
                 quote_some(names))
                .with({"rename", "RULE", "Mend the names, if the weights are there under others"}));
    }
    if (const auto names = names_with(WeightFault::Kind::shape); !names.empty()) {
        const WeightFault& first = *std::ranges::find(faults, WeightFault::Kind::shape, &WeightFault::kind);
        harms.push_back(harm("weight-shape", "{} calls for other shapes of {}. The first is {}.", label,
                             quote_some(names), first.detail)
                            .with(own_config));
    }
    if (const auto names = names_with(WeightFault::Kind::unused); !names.empty()) {
        harms.push_back(harm("weights-unused",
                             "The model in {} has no place for {}, so transformers would compute without them.", label,
                             quote_some(names))
                            .with(own_config));
    }
    return harms;
}

void export_to_hf(Model& model) {
    Checkpoint& hf = model.checkpoint;
    hf = select(std::move(hf), {.weights_only = true});
    translate(model, {.names = "hf"});
    keep_hf_assets(hf);
    const Settings config = Settings::of_hf(hf);
    if (!config) {
        throw Error(ErrorKind::usage,
                    refusal("no-config", "{} has no config.json, and no settings to make one from.", hf.label)
                        .with({"hf-assets", "FOLDER", "Take that of the model that it was trained from"})
                        .with({"to", "safetensors", "Write the tensors alone"}));
    }
    if (has_plain_vocabulary(hf, config)) reconcile_config(hf, std::nullopt);
    drop_stale_quantization(hf);
    check_weights(hf, Settings::of_hf(hf));
    make_plain_json(hf);
    if (!has_tokenizer(hf) && !embedding_name_of(hf).empty()) {
        hf.notices.push_back(
            note("no-tokenizer", "The checkpoint has no tokenizer.").with({"hf-assets", "FOLDER", "Bring one along"}));
    }
    for (Tensor& tensor : hf.tensors) tensor.path.clear();
    hf.metadata["format"] = "pt";
}

}  // namespace shardwright::recipes
