#include "converters/transforms/lora/base_weights.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "converters/model/expected_tensors.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::lora {
namespace {

using Words = std::span<const std::string_view>;

constexpr auto inner_wrappers = std::to_array<std::string_view>(
    {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "base_layer", "to_wrap"});
/// What trainers put around a whole model.
constexpr auto outer_wrappers =
    std::to_array<std::string_view>({"module", "state_dict", "model_state_dict", "model_state", "app",
                                     "_forward_module", "base_model", "pretrained_model", "model_params", "params"});
/// What a model with a head calls its body. transformers adds and drops these as it loads.
constexpr auto bodies = std::to_array<std::string_view>({"model", "transformer", "language_model"});

constexpr auto embedding_names = std::to_array<std::string_view>(
    {"embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings", "shared", "embeddings"});
constexpr auto megatron_layers = std::to_array<std::string_view>({".linear_qkv.", ".linear_proj.", ".linear_fc"});
constexpr auto head_names = std::to_array<std::string_view>({"lm_head", "embed_out"});

bool has(Words words, std::string_view word) {
    return std::ranges::find(words, word) != words.end();
}

std::string joined(Words keys) {
    std::string name;
    for (const std::string_view key : keys) name.append(name.empty() ? "" : ".").append(key);
    return name;
}

bool has_output_layer(std::string_view model_class) {
    constexpr auto endings =
        std::to_array<std::string_view>({"CausalLM", "LMHeadModel", "Generation", "MaskedLM", "PreTraining"});
    return model_class.empty() ||
           std::ranges::any_of(endings, [&](std::string_view end) { return model_class.ends_with(end); });
}

bool calls_it_lm_head(const Model& base, const Tensor& embedding) {
    if (const std::optional<FamilyTensors> tensors = tensors_of(base)) {
        return tensors->head().ends_with("lm_head.weight");
    }
    const std::string model_class = class_of(base.config);
    const bool is_causal =
        model_class.empty() || model_class.ends_with("CausalLM") || model_class.ends_with("HeadModel");
    const auto keys = split(embedding.name, '.');
    return is_causal && keys.size() > 2 && has(bodies, keys[keys.size() - 3]);
}

}  // namespace

BaseWeights::BaseWeights(const Model& model, SavedNames names, const Renaming& renaming, bool is_whole_model)
    : tensors_(model.checkpoint.tensors),
      config_(model.config),
      model_type_(config_.model_type()),
      names_(std::move(names)),
      body_(names_.saved_name("model")),
      uses_head_(has_output_layer(class_of(model.config))) {
    const Checkpoint& base = model.checkpoint;
    embedding_ = only_module(embedding_names);
    head_ = only_module(head_names);
    const bool may_be_tied =
        side_file(base, "config.json") && !base.settings && config_.value("tie_word_embeddings") != false;
    if (embedding_ && !head_ && (is_whole_model || may_be_tied)) {
        is_head_named_ = calls_it_lm_head(model, tensors_[*embedding_]);
        add_tied_head(tensors_[*embedding_]);
    }
    for (std::size_t i = 0; i < tensors_.size(); ++i) add_name(tensors_[i].name, i);
    if (renaming.strip_prefixes.empty() && renaming.rules.empty()) return;
    for (std::size_t i = 0; i < base.tensors.size(); ++i) {
        // One at a time, since names may collide that a selection will leave out.
        Checkpoint one;
        one.tensors = {base.tensors[i]};
        add_name(rename(std::move(one), renaming).tensors.front().name, i);
    }
}

std::optional<std::size_t> BaseWeights::only_module(Words names) const {
    std::optional<std::size_t> found;
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
        const std::string bare = bare_name(tensors_[i].name);
        const auto keys = split(bare, '.');
        if (keys.size() < 2 || keys.back() != "weight" || !has(names, keys[keys.size() - 2])) continue;
        if (role_of(tensors_[i]) != Role::model || tensors_[i].shape.size() != 2) continue;
        if (found && tensors_[*found].source != tensors_[i].source) return std::nullopt;
        if (!found) found = i;
    }
    return found;
}

void BaseWeights::add_tied_head(const Tensor& embedding) {
    const auto keys = split(embedding.name, '.');
    std::string name;
    for (std::size_t i = 0; i + 2 < keys.size(); ++i) {
        const bool holds_a_body = keys[i] == "model" && (keys[i + 1] == "model" || keys[i + 1] == "transformer");
        const bool is_whole_model = keys[i] == "language_model" && keys[i + 1] == "model";
        if (!has(outer_wrappers, keys[i]) && !has(inner_wrappers, keys[i]) && !holds_a_body && !is_whole_model) break;
        name.append(keys[i]).append(".");
    }
    Tensor head = embedding;
    head.rename(name + "lm_head.weight");
    head_ = tensors_.size();
    tensors_.push_back(std::move(head));
}

void BaseWeights::add_name(const std::string& name, std::size_t index) {
    if (role_of(tensors_[index]) == Role::optimizer) return;
    const auto entry = by_name_.try_emplace(name, index).first;
    if (name != tensors_[index].name) entry->second = index;
    std::vector<std::size_t>& alike = by_bare_name_[bare_name(name)];
    if (std::ranges::count(alike, index) == 0) alike.push_back(index);
}

std::string BaseWeights::bare_name(std::string_view name) const {
    std::vector<std::string_view> keys = split(name, '.');
    std::erase_if(keys, [](std::string_view key) { return has(inner_wrappers, key); });
    // Flax NNX keeps each array in a variable's `value`.
    if (name.ends_with(".weight.value") || name.ends_with(".bias.value")) keys.pop_back();
    const auto is_wrapper = [&](std::string_view key) {
        return has(outer_wrappers, key) || has(bodies, key) || key == body_ ||
               (!key.empty() && model_type_.ends_with(key));
    };
    const auto saved_and_bare = [&](const std::string& whole) {
        const std::string saved = names_.saved_name(whole);
        auto rest = split(saved, '.');
        if (rest.size() > 2) rest.erase(rest.begin(), std::find_if_not(rest.begin(), rest.end() - 2, is_wrapper));
        return joined(rest);
    };
    // A wrapper hides the start that a rename looks for.
    return saved_and_bare(saved_and_bare(joined(keys)));
}

const Tensor* BaseWeights::find(const std::string& name) {
    if (const auto exact = by_name_.find(name); exact != by_name_.end()) return &tensors_[exact->second];
    const std::string bare = bare_name(name);
    const auto alike = by_bare_name_.find(bare);
    if (alike == by_bare_name_.end()) return nullptr;
    const Tensor& tensor = tensors_[alike->second.front()];
    if (alike->second.size() > 1) {
        throw Error(ErrorKind::usage, refusal("weight-ambiguous", "'{}' could be the base's '{}' or '{}'.", name,
                                              tensor.name, tensors_[alike->second[1]].name)
                                          .with({"rename", "RULE", "Give one of them that name"}));
    }
    const auto beginning = [&](const std::string& whole) {
        return whole.ends_with(bare) ? whole.substr(0, whole.size() - bare.size()) : "*";
    };
    differences_.try_emplace({beginning(name), beginning(tensor.name)}, name, tensor.name);
    return &tensor;
}

const Tensor& BaseWeights::require(const std::string& name) {
    if (const Tensor* tensor = find(name)) return *tensor;
    throw Error(ErrorKind::not_found, absence_of(name));
}

Diagnostic BaseWeights::absence_of(const std::string& name) const {
    const auto because = [&](std::string_view cause) {
        return refusal("weight-absent", "The base has no '{}'. {}", name, cause);
    };
    const std::string bare = bare_name(name);
    const std::string module = bare.substr(0, bare.rfind('.'));
    for (const char* packed : {".qweight", ".weight_packed", ".array.qvalue.value", ".array.qvalue"}) {
        if (!by_bare_name_.contains(module + packed)) continue;
        return because(
            fmt::format("It has '{}{}', so it is quantised in a way that cannot be undone here. Merge into the model "
                        "as it was before quantisation.",
                        module, packed));
    }
    for (const Tensor& tensor : tensors_) {
        const std::string_view own = tensor.name;
        if (own.ends_with(bare) && own.size() > bare.size() && own[own.size() - bare.size() - 1] == '.' &&
            role_of(tensor) == Role::model) {
            return because(fmt::format("Is '{}' meant?", own))
                .with({"strip-prefix", std::string(own.substr(0, own.size() - bare.size())), "Say that it is"});
        }
    }
    const auto is_megatrons = [](const std::string& text) {
        return std::ranges::any_of(megatron_layers,
                                   [&](std::string_view key) { return text.find(key) != std::string::npos; });
    };
    if (is_megatrons(name) && std::ranges::none_of(tensors_, is_megatrons, &Tensor::name)) {
        return because(
            "That is Megatron's name for a layer, and the base has other names. Merge into the NeMo or Megatron "
            "checkpoint; --to hf then exports the result.");
    }
    if (module == "score" || module.ends_with("classifier")) {
        return because(
            "The adapter was trained with a new head, and does not have all of it or tell its class. Save the base "
            "with that head first, and merge into that.");
    }
    return because("Was the adapter trained on another model, or on one with more layers?")
        .with({"rename", "RULE", "Give the base the names that transformers has for it in memory"});
}

Diagnostics BaseWeights::name_notices() const {
    Diagnostics notices;
    notices.reserve(differences_.size());
    for (const auto& [beginnings, example] : differences_) {
        notices.push_back(note("wrapper-prefix",
                               "The names differ by a wrapper prefix, or by what transformers renames: the adapter's "
                               "'{}' is the base's '{}'.",
                               example.first, example.second));
    }
    return notices;
}

}  // namespace shardwright::lora
