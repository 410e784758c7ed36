#include "converters/transforms/lora/configs.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "converters/model/model_config.h"
#include "converters/model/own_config.h"
#include "converters/model/side_file_kinds.h"
#include "converters/model/special_tokens.h"
#include "converters/model/tokenizer.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::lora {
namespace {

/// The base's config.json, card and code stay, since they describe the model that the adapter goes into.
bool replaces_the_bases(const std::string& name, const Checkpoint& base) {
    using enum SideFileKind;
    const SideFileKind kind = side_file_kind(name);
    if (name == "generation_config.json") return true;
    if (kind == code || (kind == by_product && name.ends_with(".py"))) {
        return name.starts_with("tokenization_") || !side_file(base, name);
    }
    const bool is_of_modules = name == "modules.json" || name.find("sentence_") != std::string::npos ||
                               (kind != trainer && name.find('/') != std::string::npos);
    return is_of_modules || kind == vocabulary || kind == tokenizer || kind == chat_template || kind == processor;
}

std::int64_t tokens_of(const Checkpoint& checkpoint) {
    const auto count = recipes::count_tokens(checkpoint);
    return count ? count->size : 0;
}

/// LongLoRA and LLaVA save the config that the adapter was trained with.
void follow_configs(Merge& merge, std::span<const Checkpoint* const> givers) {
    for (const Checkpoint* giver : givers) {
        if (!recipes::follow_trained_settings(merge.model, config_of(*giver, merge.model))) continue;
        merge.plan.notices.push_back(
            note("adapter-config", "config.json gets the settings that {} was trained with.", giver->label));
    }
    for (const Checkpoint* giver : givers) {
        const std::vector<std::string> names =
            recipes::contradictions_of(config_of(*giver, merge.model), merge.model.config.readable_given());
        if (names.empty()) continue;
        merge.plan.notices.push_back(
            harm("setting-not-carried",
                 "The config.json of {} differs in {} from the merged model's, which cannot follow it. The model "
                 "would not compute what was trained.",
                 giver->label, quote_some(names)));
    }
}

}  // namespace

ModelConfig config_of(const Checkpoint& adapter, const Model& base) {
    return ModelConfig::of_file(side_file(adapter, "config.json"), *base.families).readable_given();
}

void take_adapters_files(Merge& merge, std::span<const Adapter> adapters) {
    std::vector<const Checkpoint*> givers;
    for (const Adapter& adapter : adapters) {
        if (adapter.scale > 0 && adapter.checkpoint.label != merge.model.checkpoint.label) {
            givers.push_back(&adapter.checkpoint);
        }
    }
    follow_configs(merge, givers);
    std::ranges::stable_sort(givers, {}, [](const Checkpoint* giver) { return tokens_of(*giver); });
    for (const Checkpoint* giver : givers) {
        std::vector<SharedSource> files;
        std::vector<std::string> names;
        for (const SharedSource& file : giver->side_files) {
            if (!replaces_the_bases(file->name(), merge.model.checkpoint)) continue;
            files.push_back(file);
            names.push_back(file->name());
        }
        if (files.empty()) continue;
        Checkpoint former;
        former.side_files = merge.model.checkpoint.side_files;
        recipes::take_side_files(merge.model.checkpoint, files);
        merge.plan.notices.push_back(
            note("adapter-tokenizer", "Taken from {}: {}.", giver->label, quote_some(names, 8)));
        const Json size = merge.model.config.given().value("vocab_size");
        const auto rows = size.is_number_integer() ? std::optional(size.get<std::int64_t>()) : std::nullopt;
        append(merge.plan.notices, recipes::follow_special_tokens(merge.model, former, rows));
    }
}

}  // namespace shardwright::lora
