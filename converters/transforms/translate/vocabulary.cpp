#include "converters/transforms/translate/vocabulary.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "converters/formats/megatron/settings.h"
#include "converters/model/config_json.h"
#include "converters/model/layout/bound_state.h"
#include "converters/transforms/translate/hf_config.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

constexpr auto vocabulary_modules = std::to_array<std::string_view>(
    {"word_embeddings", "output_layer", "embed_tokens", "lm_head", "tok_embeddings", "wte"});

constexpr std::int64_t max_divisor = 1 << 16;

/// The rows of the vocabulary tensors, or 0 if there are none.
std::int64_t vocabulary_rows(const Checkpoint& checkpoint) {
    const Tensor* chosen = nullptr;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (tensor.shape.size() != 2 || !is_vocabulary_tensor(tensor.name)) continue;
        // A classifier's output layer has other rows, so the embedding has the say.
        if (tensor.name.find("emb") != std::string::npos) return tensor.shape[0];
        if (chosen == nullptr) chosen = &tensor;
    }
    return chosen == nullptr ? 0 : chosen->shape[0];
}

/// The size in the trainer's settings, unless it cannot be what `rows` were padded from. Megatron keeps a --vocab-size
/// that a real tokenizer overrode, so beside one it means nothing.
std::optional<std::int64_t> stated_size(const Settings& trainer, std::int64_t rows) {
    const auto stated = trainer.size({"vocab_size"});
    if (!stated) return std::nullopt;
    std::int64_t size = *stated + trainer.size({"vocab_extra_ids"}).value_or(0);
    const std::string tokenizer = trainer.text({"tokenizer_type"});
    if (!tokenizer.empty() && tokenizer != "NullTokenizer") return std::nullopt;
    // Until it got options of its own, this tokenizer added a token.
    if (tokenizer == "NullTokenizer" && !trainer.mentions("null_tokenizer_pad_id")) ++size;
    const std::int64_t multiple = trainer.size({"make_vocab_size_divisible_by"}).value_or(megatrons_divisor) *
                                  trainer.size({"tensor_model_parallel_size"}).value_or(1);
    return size == rows || round_up(size, multiple) == rows ? std::optional(size) : std::nullopt;
}

/// The size that config.json states.
std::optional<TokenCount> configured_size(const ModelConfig& settings) {
    const ModelConfig config = settings.readable_given();
    const Json size = config.is_stated("vocab_size") ? config.value("vocab_size") : Json();
    if (!size.is_number_integer() || size.get<std::int64_t>() < 1) return std::nullopt;
    return TokenCount{size.get<std::int64_t>(), config.label()};
}

std::optional<TokenCount> claimed_size(const Checkpoint& checkpoint, const ModelConfig& config, std::int64_t rows) {
    std::optional<TokenCount> most = count_tokens(checkpoint);
    const Settings trainer = Settings::of_trainer(checkpoint);
    std::optional<TokenCount> configured = configured_size(config);
    const auto stated = stated_size(trainer, rows);
    // Rows beyond a size that both give are padding, whatever tokens a tokenizer has for them.
    if (configured && stated == configured->size) return configured;
    if (stated && (!most || *stated > most->size)) most = {*stated, trainer.label()};
    return configured && (!most || configured->size > most->size) ? configured : most;
}

void refuse_flat_state(const Checkpoint& checkpoint) {
    for (const Tensor& tensor : checkpoint.tensors) {
        if (layout_dependence_of(tensor.name) != LayoutDependence::flat_optimizer) continue;
        throw Error(
            ErrorKind::usage,
            refusal("flat-state",
                    "{}: the vocabulary's rows cannot change, since flat optimizer state such as '{}' holds them too.",
                    checkpoint.label, tensor.name)
                .with({"weights-only", "", "Leave the training state out"}));
    }
}

void resize_tensors(Checkpoint& checkpoint, std::int64_t from, std::int64_t to) {
    std::unordered_map<const TensorSource*, std::shared_ptr<const TensorSource>> tied;
    for (Tensor& tensor : checkpoint.tensors) {
        if (tensor.shape.empty() || tensor.shape[0] != from || !is_vocabulary_tensor(tensor.name)) continue;
        if (!tensor.quantized_with.empty()) {
            throw Error(ErrorKind::unsupported,
                        refusal("rows-quantized", "'{}' is quantised, so its rows cannot change.", tensor.name)
                            .with({"dtype", "bfloat16", "Undo the quantisation"}));
        }
        const auto known = tied.try_emplace(tensor.source.get()).first;
        tensor = resized(tensor, 0, to);
        if (!known->second) known->second = tensor.source;
        tensor.source = known->second;
    }
}

/// The tokenizer's tokens, without a last one that the model never looks up, as Gemma 3 does not that of a picture.
std::optional<TokenCount> tokens_with_rows(const Checkpoint& checkpoint, const ModelConfig& config) {
    std::optional<TokenCount> tokens = count_tokens(checkpoint);
    if (tokens && config.value("token_without_row") == tokens->size - 1) --tokens->size;
    return tokens;
}

Diagnostic outgrown(const TokenCount& tokens, std::int64_t rows) {
    return harm("tokenizer-outgrows-model", "{} has {} tokens, and the model would have trained rows for only {}.",
                tokens.label, tokens.size, rows);
}

}  // namespace

bool is_vocabulary_tensor(const std::string& name) {
    const auto keys = split(name, '.');
    for (std::size_t i = 0; i + 1 < keys.size(); ++i) {
        const bool is_last = i + 2 == keys.size() || (i + 3 == keys.size() && role_of(name) == Role::optimizer);
        const bool is_parameter = keys[i + 1] == "weight" || keys[i + 1] == "bias";
        if (is_last && is_parameter && std::ranges::count(vocabulary_modules, keys[i]) > 0) return true;
    }
    return false;
}

std::optional<TokenCount> true_vocabulary(Checkpoint& checkpoint, const ModelConfig& config, std::int64_t rows,
                                          std::optional<std::int64_t> given) {
    if (given && (*given < 1 || *given > rows)) {
        throw Error(ErrorKind::usage, "--vocab-size is {}, but the vocabulary tensors of {} have {} rows", *given,
                    checkpoint.label, rows);
    }
    std::optional<TokenCount> claimed = claimed_size(checkpoint, config, rows);
    if (given) {
        const auto tokens = tokens_with_rows(checkpoint, config);
        if (tokens && claimed && *given < std::min({tokens->size, claimed->size, rows})) {
            const std::string size = std::to_string(std::min(tokens->size, rows));
            checkpoint.notices.push_back(
                outgrown(*tokens, *given).with({"vocab-size", size, "Keep the tokenizer's rows"}));
        } else if (claimed && *given < std::min(claimed->size, rows) && config.value("token_without_row") != *given) {
            checkpoint.notices.push_back(warning("vocabulary-too-small", "{} rows are kept, of the {} tokens in {}.",
                                                 *given, claimed->size, claimed->label));
        }
        return TokenCount{*given, "--vocab-size"};
    }
    if (!claimed || claimed->size <= rows) return claimed;
    checkpoint.notices.push_back(note("surplus-tokens",
                                      "The vocabulary has {} tokens in {}, but the embedding has only {} rows.",
                                      claimed->size, claimed->label, rows));
    return TokenCount{rows, "the embedding"};
}

void check_given_tokenizer(Checkpoint& checkpoint, const Model& base) {
    std::int64_t rows = 0;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (tensor.shape.size() == 2 && is_vocabulary_tensor(tensor.name)) rows = std::max(rows, tensor.shape[0]);
    }
    if (rows == 0) return;
    rows = stated_size(Settings::of_trainer(checkpoint), rows).value_or(rows);
    if (const auto own_rows = configured_size(base.config); own_rows && own_rows->size <= rows) return;
    if (const auto tokens = tokens_with_rows(base.checkpoint, base.config); tokens && tokens->size > rows) {
        checkpoint.notices.push_back(
            outgrown(*tokens, rows)
                .with({"hf-assets", "FOLDER", "Take the tokenizer that the model was trained with"}));
    }
}

void pad_vocabulary(Model& model, int tp, std::optional<std::int64_t> given, std::optional<std::int64_t> divisor) {
    Checkpoint& checkpoint = model.checkpoint;
    const std::int64_t rows = vocabulary_rows(checkpoint);
    if (rows == 0) return;
    const Settings trainer = Settings::of_trainer(checkpoint);
    const auto own_divisor = trainer.size({"make_vocab_size_divisible_by"});
    if (!divisor) divisor = own_divisor;
    const bool is_padded = divisor && trainer.flag({"pad_vocab_size", "should_pad_vocab"}).value_or(true);
    const bool keeps_tp = trainer.size({"tensor_model_parallel_size"}) == tp;
    const bool has_stated_rows = trainer.size({"padded_vocab_size"}).value_or(rows) == rows;
    if (!given && has_stated_rows && (!is_padded || (keeps_tp && divisor == own_divisor)) && rows % tp == 0) {
        return;
    }

    if (divisor > max_divisor) {
        throw Error(ErrorKind::unsupported, "{}: make_vocab_size_divisible_by is {}, and the limit is {}",
                    checkpoint.label, divisor.value_or(0), max_divisor);
    }
    const std::optional<TokenCount> known = true_vocabulary(checkpoint, model.config, rows, given);
    const std::int64_t multiple = divisor.value_or(megatrons_divisor) * tp;
    const std::int64_t wanted = round_up(known ? known->size : rows, multiple);
    if (!known) {
        checkpoint.notices.push_back(
            note("vocabulary-unknown", "The true vocabulary size is not known, so all {} rows are kept.", rows)
                .with({"vocab-size", "N", "Pad exactly as a job does"}));
    }
    if (wanted != rows) {
        // A change of tp is refused for the same state, with more to say.
        if (keeps_tp) refuse_flat_state(checkpoint);
        resize_tensors(checkpoint, rows, wanted);
        checkpoint.notices.push_back(note("vocabulary-padded",
                                          "The vocabulary{} is padded to {} rows for tp={}, from {}.",
                                          known ? fmt::format(" of {} tokens", known->size) : "", wanted, tp, rows));
    }
    if (given && configured_size(model.config)) config_json::set_settings(model, {{"vocab_size", *given}});
    std::vector<megatron::Setting> changes{{"padded_vocab_size", wanted, true}};
    if (divisor) changes.push_back({"make_vocab_size_divisible_by", *divisor, true});
    if (given && stated_size(trainer, rows) != given) changes.push_back({"vocab_size", *given, true});
    megatron::edit_args(checkpoint, changes);
    model.follow_settings();
}

void trim_vocabulary(Model& model, std::int64_t size) {
    Checkpoint& checkpoint = model.checkpoint;
    const std::int64_t rows = vocabulary_rows(checkpoint);
    // A trainer's names may not show the embedding, but then a translation to them has cut it.
    if (rows == size || (rows == 0 && model.config.value("vocab_size") == size)) return;
    if (rows == 0) {
        checkpoint.notices.push_back(
            warning("no-embedding", "The vocabulary's size has no effect: no tensor is named like an embedding."));
        return;
    }
    std::ignore = true_vocabulary(checkpoint, model.config, rows, size);
    refuse_flat_state(checkpoint);
    resize_tensors(checkpoint, rows, size);
    checkpoint.notices.push_back(note("vocabulary-cut", "The vocabulary is cut from {} rows to {}.", rows, size));
    reconcile_config(model, std::nullopt);
}

}  // namespace shardwright::recipes
