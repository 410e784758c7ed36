#include "converters/model/side_file_kinds.h"

#include <re2/re2.h>

#include <array>

#include "core/checkpoint/role.h"

namespace shardwright {
namespace {

struct KindRule {
    KindRule(SideFileKind given, const char* names) : kind(given), pattern(names) {}

    SideFileKind kind;
    RE2 pattern;
};

/// The first that matches counts. Those of the kinds that travel are narrow, since a target is often published.
const auto& kind_rules() {
    using enum SideFileKind;
    static const std::array rules{
        KindRule(by_product, R"(\..*)"),
        KindRule(
            config,
            R"((config|configuration|params|modules|model_index|config_sentence_transformers|config\.[\d.]*\d)\.json|)"
            R"((adapter|(\w+_)?generation|open_clip|router|scheduler|sentence_[\w-]+)_config\.json)"),
        KindRule(quantization, R"((hf_quant|quant|quantize|quantization)_config\.json)"),
        KindRule(vocabulary,
                 R"(tokenizer(\.[\d.]*\d)?\.json|tekken\.json|([\w.-]+[_-])?vocab\.(json|txt)|vocab-\w+\.json|)"
                 R"([\w.-]+\.(model|model\.v\d\w*|spm|tiktoken|tokenizer))"),
        KindRule(tokenizer,
                 R"((tokenizer_config|special_tokens_map|added_tokens|normalizer|byte_maps|emoji)\.json|)"
                 R"(word_(shape|pronunciation)\.json|([\w.-]+[_-])?merges\.txt|dict\.txt|bpe\.codes|[\w.-]+\.vocab|)"
                 R"(vocab\.bpe|(encoder|alphabet)\.json)"),
        KindRule(chat_template, R"(chat_template\.json|([\w.-]+_)?chat_template[\w.-]*\.jinja2?|SYSTEM_PROMPT\.txt)"),
        KindRule(processor, R"(((\w+_)?(pre)?processor|feature_extractor|audio_tokenizer)_config\.json)"),
        KindRule(code, R"((modell?ing|configuration|tokenization|((image|video)_)?processing|feature_extraction))"
                       R"(_\w+\.py)"),
        KindRule(document, R"((?i)(readme([_.-][a-z]{2}([_-][a-z]{2})?)?|model_?card|use_policy|copying|)"
                           R"(([\w -]+[_ -])?(licen[cs]es?|notices?))"
                           R"(([_ -](model|code|weights|data|agreement|apache|mit|llama|gemma)[\w.-]*?)?))"
                           R"((\.(md|txt|rst|pdf))?)"),
        KindRule(
            trainer,
            R"((fsdp_config|transformer_config|adapter_metadata|metadata)\.json|zero_to_(fp32|torch)\.py|latest|meta\.pt|)"
            R"(((modelopt_)?run_config|model_config|hparams)\.yaml)"),
        KindRule(state, R"((optimizer|optim|scheduler|rng_state|pytorch_model_fsdp)([_.-][\w.-]*)?\.(pt|pth|bin))"),
        KindRule(
            by_product,
            R"(.*\.(onnx|onnx_data|gguf|tflite|ot|mlmodel|log|png|jpe?g|gif|svg|webp)|openvino_.*|)"
            R"(.*\.(md|pdf|py|ipynb|sh|jsonl|csv|parquet|arrow)|requirements\.txt|(data_config|ckpt_contents)\.json|)"
            R"(training_args\.bin|\w+_results\.json|events\.out\.tfevents\..*|)"
            R"((onnx|openvino|coreml|original|runs|logs|wandb|assets|figures|images|examples?|eval|__pycache__)/)"),
        KindRule(weights, R"(.*\.(safetensors|bin|pt|pth|ckpt|distcp|metadata|h5|msgpack|nemo|npz))"
                          R"((\.index(\.\w+)?\.json)?)"),
    };
    return rules;
}

}  // namespace

std::string_view original_name(std::string_view name) {
    constexpr std::size_t hash_length = 32;
    name.remove_prefix(name.rfind('/') + 1);
    if (name.find_first_not_of("0123456789abcdef") == hash_length && name[hash_length] == '_') {
        name.remove_prefix(hash_length + 1);
    }
    return name;
}

SideFileKind side_file_kind(std::string_view name) {
    if (!name.ends_with('/')) {
        if (name.starts_with("context/") || name.starts_with("tokenizer/")) return SideFileKind::trainer;
        if (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja")) {
            return SideFileKind::chat_template;
        }
        name.remove_prefix(name.rfind('/') + 1);
        if (original_name(name) != name || is_training_file(name)) return SideFileKind::trainer;
    }
    for (const KindRule& rule : kind_rules()) {
        if (RE2::FullMatch(name, rule.pattern)) return rule.kind;
    }
    return SideFileKind::other;
}

bool is_model_side_file(std::string_view name) {
    return side_file_kind(name) <= SideFileKind::document;
}

}  // namespace shardwright
