#include "converters/transforms/translate/hf_export.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "converters/containers/python_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/model/other_types.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/quantize/quantization_config.h"
#include "converters/transforms/translate/hf_base.h"
#include "converters/transforms/translate/hf_config.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/hf_parts.h"
#include "converters/transforms/translate/hf_selection.h"
#include "core/base/error.h"
#include "core/base/json_reader.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

constexpr auto codes_of_exports = std::to_array<Code>({"weights-missing", "weight-shape", "weights-unused"});

/// transformers would look for codes and scales, and make them up.
void drop_stale_quantization(Model& model) {
    if (!has_stale_quantization_config(model)) return;
    Checkpoint& hf = model.checkpoint;
    if (has_own_config(hf) && find_code(hf.notices, "dequantised") == nullptr) {
        hf.notices.push_back(warning("quantization-config-kept",
                                     "config.json keeps its quantization_config, although no weight has scales. "
                                     "Remove it if the model is not meant to be quantised as it loads."));
        return;
    }
    remove_quantization_config(model);
    hf.notices.push_back(note("quantization-config-removed",
                              "config.json loses its quantization_config, since no weight is quantised."));
}

/// The tensors that PEFT has put in or beside the layers of a model. Some models' own code has such layers too.
std::vector<std::string> adapters_tensors(const Model& hf) {
    const bool has_own_code = !hf.config.value("auto_map").is_null() && !tensors_of(hf);
    std::vector<std::string> names;
    for (const Tensor& tensor : hf.checkpoint.tensors) {
        const auto keys = split(tensor.name, '.');
        const bool is_pefts = std::ranges::any_of(keys, [](std::string_view key) {
            return key == "base_layer" || key == "lora_A" || key == "lora_B" || key.starts_with("lora_embedding_");
        });
        if (is_pefts && (!has_own_code || std::ranges::count(keys, "default") > 0)) names.push_back(tensor.name);
    }
    return names;
}

/// Sorted. Empty if there is no notice with `code`.
std::vector<std::string> entries_of_notice(const Checkpoint& hf, Code code) {
    const Diagnostic* notice = find_code(hf.notices, code);
    std::vector<std::string> entries = notice != nullptr ? notice->entries : std::vector<std::string>();
    std::ranges::sort(entries);
    return entries;
}

void drop_what_is_beside_the_model(Checkpoint& hf) {
    const std::vector<std::string> names = entries_of_notice(hf, beside_the_model);
    std::erase_if(hf.tensors, [&](const Tensor& tensor) { return std::ranges::binary_search(names, tensor.name); });
    for (const std::string& name : names) omit(hf.omissions, "saved beside the model, and no part of it", name);
    std::erase_if(hf.notices, [&](const Diagnostic& notice) {
        const auto is_dropped = [&](const std::string& name) {
            return std::ranges::binary_search(names, without_wrappers(name));
        };
        return notice.severity == Severity::harm && !notice.entries.empty() &&
               std::ranges::all_of(notice.entries, is_dropped);
    });
}

Diagnostics check_unknown_model(const Model& model) {
    const Checkpoint& hf = model.checkpoint;
    const std::vector<std::string> dropped = entries_of_notice(hf, layers_dropped);
    std::vector<WeightFault> faults = evident_faults(model);
    if (faults.empty()) faults = compare_parts_with_families(model).faults;
    std::erase_if(faults, [&](const WeightFault& fault) {
        return fault.kind == WeightFault::Kind::missing && std::ranges::binary_search(dropped, fault.name);
    });
    Diagnostics harms = harms_of(faults, model.config.label());
    if (find_code(hf.notices, held_to_base) != nullptr || is_hf_folder(hf)) return harms;
    if (is_rearranged_at_load(model.config)) {
        harms.push_back(harm("names-unverified",
                             "transformers rearranges the numbers of a '{}' as it loads and saves it, in a way that "
                             "is not known here. Load the weights into the model, and call save_pretrained.",
                             model.config.model_type()));
        return harms;
    }
    const std::string kind = model.family != nullptr ? "class" : "model type";
    harms.push_back(
        harm(
            "names-unverified",
            "Nothing here tells which weights the {} '{}' has. transformers would make up at random any that is absent "
            "or has another name.",
            kind, model.family != nullptr ? class_of(model.config) : model.config.model_type())
            .with({"hf-assets", "FOLDER", "Compare with the model that it was trained from, weights and all"})
            .with({"family", "FILE", "Describe the family"}));
    return harms;
}

void check_weights(Model& model) {
    Diagnostics& notices = model.checkpoint.notices;
    if (const auto names = adapters_tensors(model); !names.empty()) {
        notices.push_back(harm(
            "adapter-unmerged",
            "{} are of a LoRA adapter that is not merged, so transformers would make up the adapted layers at random. "
            "Merge it with `shardwright merge BASE CHECKPOINT TARGET --alpha N`.",
            quote_some(names)));
        return;
    }
    bool has_base_faults = false;
    for (Diagnostic& notice : notices) {
        if (std::ranges::count(codes_of_exports, notice.code) == 0) continue;
        notice.severity = Severity::harm;
        has_base_faults = true;
    }
    if (has_base_faults) return;
    Model saved = model;
    const SavedNames names = SavedNames::of(model);
    for (Tensor& tensor : saved.checkpoint.tensors) tensor = names.renamed(std::move(tensor));
    const std::optional<WeightReport> report = compare_with_family(saved);
    append(notices, report ? harms_of(report->faults, model.config.label()) : check_unknown_model(model));
}

/// Whether the rows of the embedding are the vocabulary's size. Some families have further rows.
bool has_plain_vocabulary(const Model& hf) {
    if (tensors_of(hf)) return true;
    const Tensor* embedding = hf.checkpoint.find_tensor("model.embed_tokens.weight");
    const Tensor* head = hf.checkpoint.find_tensor("lm_head.weight");
    return embedding != nullptr && !hf.config.value("vocab_size").is_null() && hf.config.value("auto_map").is_null() &&
           (head != nullptr ? head->shape == embedding->shape : is_head_tied(hf) == true);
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

void require_whole_assets(const Checkpoint& checkpoint) {
    static const RE2 loaded(
        R"((tokenizer|vocab|added_tokens|special_tokens_map|(tokenizer|generation|(pre)?processor)_config)\.json)");
    for (const SharedSource& file : checkpoint.side_files) {
        if (!RE2::FullMatch(file->name(), loaded)) continue;
        const std::string text = file->read_all(gibibyte);
        // A large vocabulary would take longer to parse than all else in planning.
        if (std::ssize(text) > mebibyte && trim(text).ends_with('}')) continue;
        if (!text.empty() && !text.starts_with('{')) continue;
        in_context(file->label(), [&] { std::ignore = parse_python_json(without_json_comments(text), file->label()); });
    }
}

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
        static const RE2 of_a_tower("vision|visual|audio|projector");
        if (std::ranges::all_of(names, [](const std::string& name) { return RE2::PartialMatch(name, of_a_tower); })) {
            harms.back().remedies.push_back(
                {"fill-from", "BASE", "Take a tower that the trainer never had from the original"});
        }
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
    drop_what_is_beside_the_model(hf);
    keep_hf_assets(hf);
    model.follow_settings();
    // NeMo's context has stayed behind.
    std::erase_if(hf.notices, [](const Diagnostic& notice) { return notice.code == Code("stale-context"); });
    if (!model.config.readable_given()) {
        throw Error(ErrorKind::usage,
                    refusal("no-config", "{} has no config.json, and no settings to make one from.", hf.label)
                        .with({"hf-assets", "FOLDER", "Take that of the model that it was trained from"})
                        .with({"to", "safetensors", "Write the tensors alone"}));
    }
    require_whole_assets(hf);
    make_plain_json(hf);
    if (has_plain_vocabulary(model)) reconcile_config(model, std::nullopt);
    drop_stale_quantization(model);
    check_weights(model);
    if (!has_tokenizer(hf) && !embedding_name_of(model).empty()) {
        hf.notices.push_back(
            note("no-tokenizer", "The checkpoint has no tokenizer.").with({"hf-assets", "FOLDER", "Bring one along"}));
    }
    for (Tensor& tensor : hf.tensors) tensor.path.clear();
    hf.metadata["format"] = "pt";
}

}  // namespace shardwright::recipes
