#include "converters/transforms/translate/hf_head.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>

#include "converters/model/config_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/transforms/translate/hf_export.h"

namespace shardwright::recipes {
namespace {

/// Each gets a line in config.json, and a shape costs a file nothing.
constexpr std::int64_t most_labels = 1 << 20;

/// The last layer of a head for labels or answers. Null if there is none.
const Tensor* last_layer_of_task(const Checkpoint& hf) {
    for (const char* module :
         {"score", "classifier", "classifier.out_proj", "classification_head.out_proj", "qa_outputs"}) {
        const Tensor* layer = hf.find_tensor(fmt::format("{}.weight", module));
        if (layer != nullptr && layer->shape.size() == 2 && layer->shape[0] <= most_labels) return layer;
    }
    return nullptr;
}

/// Also if it has been left out by now, as a copy of the embedding.
bool was_saved_with_token_head(const Checkpoint& hf) {
    return find_code(hf.notices, "tied") != nullptr || std::ranges::any_of(hf.tensors, is_token_head, &Tensor::name);
}

/// "" if the weights fit several, as a lone layer with a bias may label tokens or texts.
std::string task_shown_by(const Model& hf, const Tensor& last) {
    const auto has = [&](const std::string& name) { return hf.checkpoint.find_tensor(name) != nullptr; };
    if (was_saved_with_token_head(hf.checkpoint)) return "";
    if (last.name == "qa_outputs.weight") return "QuestionAnswering";
    if (hf.config.value("vocab_size").is_null() && !hf.config.value("image_size").is_null() &&
        hf.config.value("num_frames").is_null()) {
        return "ImageClassification";
    }
    const std::optional<FamilyTensors> tensors = tensors_of(hf);
    const bool pools = has("pre_classifier.weight") || has("pooler.dense.weight") ||
                       (tensors && has(tensors->root() + "pooler.dense.weight"));
    const bool labels_texts =
        last.name == "score.weight" ? !has("score.bias") : pools || last.name.ends_with(".out_proj.weight");
    return labels_texts ? "SequenceClassification" : "";
}

/// Returns whether config.json had another number of them.
bool follow_labels(Model& hf, const Tensor& last) {
    if (!is_label_head(last.name) || lookup_at(hf, {})("labels") == last.shape[0]) return false;
    if (!state_labels(hf, numbered_labels(last.shape[0]))) return false;
    hf.checkpoint.notices.push_back(note("label-count", "config.json gets {} numbered labels.", last.shape[0]));
    return true;
}

void take_class(Model& hf, const std::string& name) {
    state_class(hf, name);
    hf.checkpoint.notices.push_back(note("new-head", "The model has a new head, so it becomes a {}.", name));
}

bool edit_for_head(Model& hf) {
    static const RE2 of_a_base(R"(\w*(Model|For(CausalLM|MaskedLM|PreTraining|ConditionalGeneration)))");
    const std::string stated = class_of(hf.config);
    const Tensor* last = last_layer_of_task(hf.checkpoint);
    if (last == nullptr) {
        const bool is_headless = tensors_of(hf) && lookup_at(hf, {})("task") == "Model";
        if (!is_headless || !was_saved_with_token_head(hf.checkpoint)) return false;
        const auto& usual = hf.family->section("architecture");
        if (usual.is_string()) take_class(hf, usual.get<std::string>());
        return usual.is_string();
    }
    if (stated.ends_with("Classification")) return follow_labels(hf, *last);
    if (!RE2::FullMatch(stated, of_a_base)) return false;
    const std::string task = task_shown_by(hf, *last);
    if (task.empty()) {
        const std::vector<WeightFault> unused{{WeightFault::Kind::unused, last->name}};
        hf.checkpoint.notices.push_back(if_exported(harms_of(unused, hf.config.label()).front()));
        return false;
    }
    follow_labels(hf, *last);
    take_class(hf, class_for(hf.config, task));
    return true;
}

}  // namespace

bool is_label_head(std::string_view name) {
    static const RE2 head(R"((.*\.)?(score|classifier|(classifier|classification_head)\.out_proj)\.(weight|bias))");
    return RE2::FullMatch(name, head);
}

bool is_token_head(std::string_view name) {
    static const RE2 head(R"(((language_model\.)?lm_head|embed_out|cls|vocab_(transform|layer_norm|projector))\..*)");
    return RE2::FullMatch(name, head);
}

std::string class_for(const ModelConfig& config, const std::string& task) {
    static const RE2 ending("(For[A-Z]\\w*|(LMHead)?Model)$");
    std::string name = class_of(config);
    if (!RE2::Replace(&name, ending, "")) return "";
    if (config.model_type().ends_with("_text") && !name.ends_with("Text")) name += "Text";
    return name + "For" + task;
}

std::vector<std::string> numbered_labels(std::int64_t count) {
    std::vector<std::string> labels(static_cast<std::size_t>(count));
    for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = fmt::format("LABEL_{}", i);
    return labels;
}

bool state_labels(Model& model, std::span<const std::string> labels) {
    if (!model.config.readable_given() || model.config.is_stated("num_classes")) return false;
    config_json::edit(model, [&](nlohmann::ordered_json& config) {
        config["id2label"] = nlohmann::ordered_json::object();
        config["label2id"] = nlohmann::ordered_json::object();
        for (std::size_t i = 0; i < labels.size(); ++i) {
            config["id2label"][std::to_string(i)] = labels[i];
            config["label2id"][labels[i]] = i;
        }
        for (const char* key : {"num_labels", "_num_labels"}) {
            if (config.contains(key)) config[key] = labels.size();
        }
    });
    return true;
}

void state_class(Model& model, const std::string& name) {
    config_json::edit(model, [&](nlohmann::ordered_json& config) { config["architectures"] = {name}; });
}

bool follow_trained_head(Model& hf) {
    // A model's own code may have any head.
    return hf.config.value("auto_map").is_null() && edit_for_head(hf);
}

}  // namespace shardwright::recipes
