#include "converters/transforms/lora/configs.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>

#include "converters/model/config_json.h"
#include "converters/model/own_config.h"
#include "converters/model/side_file_kinds.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/lora/peft_config.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/cast.h"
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

/// The tokenizer that is replaced may be unreadable, which is no obstacle.
std::optional<std::int64_t> former_id(const Checkpoint& former, std::string_view role) {
    try {
        return recipes::special_token_id(former, role);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return std::nullopt;
    }
}

/// As transformers' Trainer does: generation still stops at the end tokens that it stopped at before.
bool set_token_id(Checkpoint& model, const std::string& key, std::int64_t id) {
    const auto set = [&](nlohmann::ordered_json& ids, bool keeps_others) {
        if (key != "eos_token_id" || ids.is_null() || ids == id || !(keeps_others || ids.is_array())) {
            ids = id;
            return;
        }
        if (!ids.is_array()) ids = nlohmann::ordered_json::array({ids});
        if (std::find(ids.begin(), ids.end(), id) == ids.end()) ids.insert(ids.begin(), id);
    };
    const bool in_config = config_json::edit_file(model, "config.json", [&](nlohmann::ordered_json& config) {
        const bool has_tower = config.contains("text_config") && config["text_config"].is_object();
        if (has_tower) set(config["text_config"][key], false);
        if (!has_tower || config.contains(key)) set(config[key], false);
    });
    const auto for_generation = [&](nlohmann::ordered_json& config) { set(config[key], true); };
    return config_json::edit_file(model, "generation_config.json", for_generation) || in_config;
}

/// What the base's tokenizer and configs already disagreed on stays as it was.
void follow_special_tokens(Merge& merge, const Checkpoint& former) {
    Checkpoint& model = merge.result;
    const Value config = config_json::read(model);
    if (!config && !side_file(model, "generation_config.json")) return;
    const ValueRef rows = config_json::setting(config, "vocab_size");
    for (const std::string role : {"eos_token", "bos_token", "pad_token"}) {
        const std::string token = recipes::special_token(model, role);
        const std::optional<std::int64_t> id = recipes::special_token_id(model, role);
        if (token.empty() || (id && id == former_id(former, role))) continue;
        if (!id) {
            if (token == recipes::special_token(former, role)) continue;
            merge.plan.notices.push_back(
                harm("special-token-unknown",
                     "The adapter's tokenizer has '{}' as its {}, but its files do not tell that token's id, so the "
                     "configs would keep the base's.",
                     token, role));
        } else if (rows.is(ValueKind::integer) && *id >= rows.as_integer()) {
            merge.plan.notices.push_back(harm(
                "special-token-unknown",
                "The adapter's tokenizer has '{}' as its {}, with the id {}, but the model has only {} tokens. Was "
                "the adapter saved without its grown embedding?",
                token, role, *id, rows.as_integer()));
        } else if (set_token_id(model, role + "_id", *id)) {
            merge.plan.notices.push_back(
                note("special-token", "The configs get {} as {}_id, for '{}'.", *id, role, token));
        }
    }
}

/// LongLoRA and LLaVA save the config that the adapter was trained with.
void follow_configs(Merge& merge, std::span<const Checkpoint* const> givers) {
    for (const Checkpoint* giver : givers) {
        if (!recipes::follow_settings(merge.result, *giver)) continue;
        merge.plan.notices.push_back(
            note("adapter-config", "config.json gets the settings that {} was trained with.", giver->label));
    }
    for (const Checkpoint* giver : givers) {
        const std::vector<std::string> names = recipes::differing_settings(merge.result, *giver);
        if (names.empty()) continue;
        merge.plan.notices.push_back(
            harm("setting-not-carried",
                 "The config.json of {} differs in {} from the merged model's, which cannot follow it. The model "
                 "would not compute what was trained.",
                 giver->label, quote_some(names)));
    }
}

const Tensor* score_in(const Adapter& adapter) {
    static const RE2 score(R"((.*base_model\.model\.)?score(\.modules_to_save(\.default)?)?\.weight)");
    const std::vector<Tensor>& tensors = adapter.checkpoint.tensors;
    const auto found = std::ranges::find_if(
        tensors, [](const Tensor& tensor) { return tensor.shape.size() == 2 && RE2::FullMatch(tensor.name, score); });
    if (found == tensors.end() || adapter.scale <= 0) return nullptr;
    return config_json::text_of(PeftConfig(adapter)["task_type"]) == "SEQ_CLS" ? &*found : nullptr;
}

}  // namespace

void take_adapters_files(Merge& merge, std::span<const Adapter> adapters) {
    std::vector<const Checkpoint*> givers;
    for (const Adapter& adapter : adapters) {
        if (adapter.scale > 0 && adapter.checkpoint.label != merge.result.label) givers.push_back(&adapter.checkpoint);
    }
    follow_configs(merge, givers);
    std::ranges::stable_sort(givers, {}, [](const Checkpoint* giver) { return tokens_of(*giver); });
    for (const Checkpoint* giver : givers) {
        std::vector<SharedSource> files;
        std::vector<std::string> names;
        for (const SharedSource& file : giver->side_files) {
            if (!replaces_the_bases(file->name(), merge.result)) continue;
            files.push_back(file);
            names.push_back(file->name());
        }
        if (files.empty()) continue;
        Checkpoint former;
        former.side_files = merge.result.side_files;
        recipes::take_side_files(merge.result, files);
        merge.plan.notices.push_back(
            note("adapter-tokenizer", "Taken from {}: {}.", giver->label, quote_some(names, 8)));
        follow_special_tokens(merge, former);
    }
}

bool is_label_head(std::string_view name) {
    static const RE2 head(R"((.*\.)?(score|classifier|(classifier|classification_head)\.out_proj)\.(weight|bias))");
    return RE2::FullMatch(name, head);
}

bool set_labels(Checkpoint& model, std::int64_t count, std::span<const Adapter> adapters) {
    const Value old = config_json::read(model);
    if (!old.find("model_type") || old.find("num_classes")) return false;
    std::vector<std::string> labels(static_cast<std::size_t>(count));
    for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = fmt::format("LABEL_{}", i);
    for (const Adapter& adapter : adapters) {
        const Value own = config_json::read(adapter.checkpoint);
        const ValueRef names = own.find("id2label");
        for (std::size_t i = 0; names.is(ValueKind::dict) && names.size() == labels.size() && i < labels.size(); ++i) {
            if (const ValueRef name = names.find(std::to_string(i)); name.is(ValueKind::text)) {
                labels[i] = name.as_string();
            }
        }
    }
    config_json::edit_file(model, "config.json", [&](nlohmann::ordered_json& config) {
        config["id2label"] = config["label2id"] = nlohmann::ordered_json::object();
        for (std::size_t i = 0; i < labels.size(); ++i) {
            config["id2label"][std::to_string(i)] = labels[i];
            config["label2id"][labels[i]] = i;
        }
        for (const char* key : {"num_labels", "_num_labels"}) {
            if (config.contains(key)) config[key] = count;
        }
    });
    return true;
}

void fit_new_head(Checkpoint& base, std::span<const Adapter> adapters) {
    static constexpr std::string_view causal = "ForCausalLM";
    const auto giver = std::ranges::find_if(adapters, score_in);
    if (giver == adapters.end() || base.find_tensor("score.weight") != nullptr) return;
    const Tensor& score = *score_in(*giver);
    const Value config = config_json::read(base);
    const ValueRef classes = config.find("architectures");
    const std::string_view name =
        classes.is(ValueKind::list) && classes.size() == 1 ? config_json::text_of(classes[0]) : "";
    const Tensor* embedding = base.find_tensor("model.embed_tokens.weight");
    if (!name.ends_with(causal) || embedding == nullptr || embedding->shape.size() != 2 ||
        embedding->shape[1] != score.shape[1] || !set_labels(base, score.shape[0], adapters)) {
        return;
    }
    const std::string classifier =
        fmt::format("{}ForSequenceClassification", name.substr(0, name.size() - causal.size()));
    config_json::edit_file(base, "config.json",
                           [&](nlohmann::ordered_json& edited) { edited["architectures"][0] = classifier; });

    Tensor head = cast(score, embedding->dtype);
    static_cast<Entry&>(head) = {
        "score.weight", {}, std::ranges::max(base.tensors, {}, &Tensor::position).position + 1};
    std::erase_if(base.tensors, [&](const Tensor& tensor) {
        if (!tensor.name.starts_with("lm_head.")) return false;
        omit(base.omissions, "the classifier's head takes its place", tensor.name, Omission::Kind::redundant);
        return true;
    });
    base.tensors.push_back(std::move(head));
    base.notices.push_back(note("new-head", "The adapter brings a head with {}, so the model becomes a {}.",
                                counted(static_cast<std::size_t>(score.shape[0]), "label"), classifier));
}

}  // namespace shardwright::lora
