#include "converters/transforms/lora/new_head.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>

#include "converters/model/config_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/transforms/lora/configs.h"
#include "converters/transforms/lora/peft_config.h"
#include "converters/transforms/translate/hf_export.h"
#include "converters/transforms/translate/hf_head.h"
#include "converters/transforms/translate/hf_names.h"
#include "core/checkpoint/cast.h"

namespace shardwright::lora {
namespace {

/// The tensors of a head that `adapter` has whole and `saved` lacks, under the model's names.
std::vector<Tensor> head_in(const Adapter& adapter, const Checkpoint& saved) {
    static const RE2 of_a_head(R"((?:.*base_model\.model\.)?(score|(?:pre_)?classifier|qa_outputs|pooler))"
                               R"((?:\.modules_to_save(?:\.default)?)?((?:\.dense|\.out_proj)?\.(?:weight|bias)))");
    std::vector<Tensor> head;
    for (const Tensor& tensor : adapter.checkpoint.tensors) {
        std::string module;
        std::string rest;
        if (adapter.scale <= 0 || !RE2::FullMatch(recipes::without_wrappers(tensor.name), of_a_head, &module, &rest)) {
            continue;
        }
        const std::string name = module + rest;
        if (saved.find_tensor(name) != nullptr || std::ranges::count(head, name, &Tensor::name) > 0) continue;
        static_cast<Entry&>(head.emplace_back(tensor)) = {name, {}};
    }
    return head;
}

bool has_name_with(std::span<const Tensor> tensors, std::string_view part) {
    return std::ranges::any_of(tensors,
                               [&](const Tensor& tensor) { return tensor.name.find(part) != std::string::npos; });
}

/// How the name of the class with `head` ends. "" if that cannot be told, or if the class has more than is here.
std::string task_of(const Adapter& adapter, std::span<const Tensor> head, const Checkpoint& base) {
    const PeftConfig config(adapter);
    const std::string_view stated = config_json::text_of(config["task_type"]);
    if (has_name_with(head, "qa_outputs.")) return "QuestionAnswering";
    if (std::ranges::none_of(head, recipes::is_label_head, &Tensor::name)) return "";
    if (stated == "TOKEN_CLS") return "TokenClassification";
    // Reward models are often trained with no task type, or with their base's.
    if (has_name_with(head, "score.") && (stated == "SEQ_CLS" || !has_name_with(head, ".bias"))) {
        return "SequenceClassification";
    }
    // An encoder has a dense layer before the last, which PEFT does not always save.
    const bool has_dense_layer = has_name_with(head, "dense") || has_name_with(head, "pre_classifier") ||
                                 has_name_with(base.tensors, "pooler.dense") ||
                                 has_name_with(base.tensors, "head.dense");
    return stated == "SEQ_CLS" && has_dense_layer ? "SequenceClassification" : "";
}

void replace_head(Checkpoint& base, const std::string& prefix, std::vector<Tensor> head, DType dtype) {
    std::size_t position = std::ranges::max(base.tensors, {}, &Tensor::position).position;
    std::erase_if(base.tensors, [&](const Tensor& tensor) {
        const std::string name = recipes::without_wrappers(tensor.name);
        if (!name.starts_with(prefix) || !recipes::is_token_head(name.substr(prefix.size()))) return false;
        omit(base.omissions, "the classifier's head takes its place", tensor.name, Omission::Kind::redundant);
        return true;
    });
    for (Tensor& tensor : head) {
        tensor.name.insert(0, prefix);
        tensor.position = ++position;
        base.tensors.push_back(cast(tensor, dtype));
    }
}

/// What the new class has beyond the base and the adapter was random in training, and is lost.
void check_new_class(Model& model) {
    std::optional<recipes::WeightReport> report = recipes::compare_with_family(recipes::in_saved_form(model));
    if (!report) return;
    std::erase_if(report->faults, [](const auto& fault) { return fault.kind != recipes::WeightFault::Kind::missing; });
    append(model.checkpoint.notices, recipes::harms_of(report->faults, class_of(model.config)));
}

}  // namespace

bool set_labels(Model& model, std::int64_t count, std::span<const Adapter> adapters) {
    std::vector<std::string> labels = recipes::numbered_labels(count);
    for (const Adapter& adapter : adapters) {
        const ModelConfig own = config_of(adapter.checkpoint, model);
        const Json& names = member_of(own.document(), "id2label");
        for (std::size_t i = 0; names.size() == labels.size() && i < labels.size(); ++i) {
            if (const Json& name = member_of(names, std::to_string(i)); name.is_string()) {
                labels[i] = name.get<std::string>();
            }
        }
    }
    return recipes::state_labels(model, labels);
}

void fit_new_head(Model& base, std::span<const Adapter> adapters) {
    const auto has_head = [](const Adapter& adapter) { return !head_in(adapter, {}).empty(); };
    const auto giver = std::ranges::find_if(adapters, has_head);
    if (giver == adapters.end() || base.checkpoint.settings || base.checkpoint.format == "nemo") return;
    const Model saved = recipes::in_saved_form(base);
    std::vector<Tensor> head = head_in(*giver, saved.checkpoint);
    const Tensor* embedding = saved.checkpoint.find_tensor(recipes::embedding_name_of(saved));
    const std::string task = task_of(*giver, head, saved.checkpoint);
    const std::string model_class = recipes::class_for(base.config, task);
    if (embedding == nullptr || task.empty() || model_class.empty()) return;

    const auto is_last_layer = [](const Tensor& tensor) {
        return tensor.shape.size() == 2 && recipes::is_label_head(tensor.name);
    };
    if (const auto last = std::ranges::find_if(head, is_last_layer); last != head.end()) {
        const Json width = base.config.value("hidden_size");
        const bool fits =
            width == last->shape[1] || (!embedding->shape.empty() && embedding->shape.back() == last->shape[1]);
        if (!fits || !set_labels(base, last->shape[0], adapters)) return;
    }
    const DType dtype = width_of(embedding->dtype) > 1 ? embedding->dtype : head.front().dtype;
    replace_head(base.checkpoint, recipes::prefix_of_model(base), std::move(head), dtype);
    base.checkpoint.notices.push_back(
        note("new-head", "The adapter brings a head, so the model becomes a {}.", model_class));
    recipes::state_class(base, model_class);
    check_new_class(base);
}

}  // namespace shardwright::lora
