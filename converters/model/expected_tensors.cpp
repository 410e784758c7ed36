#include "converters/model/expected_tensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

/// A config may claim any number of layers and experts. Kimi K2 takes 100,000 steps.
constexpr std::int64_t most_listing_steps = 1 << 19;

/// A class's name is its family's and an ending, which tells its task.
struct ClassName {
    explicit ClassName(std::string_view name) {
        constexpr auto endings = std::to_array<std::string_view>(
            {"ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForSequenceClassification",
             "ForTokenClassification", "ForQuestionAnswering", "ForMaskedLM", "ForPreTraining", "ForMultipleChoice",
             "ForNextSentencePrediction", "ForImageClassification", "EncoderModel", "Model"});
        const auto* ending = std::ranges::find_if(endings, [&](std::string_view end) { return name.ends_with(end); });
        if (ending == endings.end() || name.ends_with("DoubleHeadsModel")) return;
        task = *ending == "LMHeadModel" ? "CausalLM" : ending->substr(ending->starts_with("For") ? 3 : 0);
        family = lower_case(name.substr(0, name.size() - ending->size()));
        if (family.ends_with("text")) family.resize(family.size() - 4);
    }

    std::string family;
    /// Empty if the ending is none of transformers'.
    std::string task;
};

std::string architecture_of(const Family* family) {
    const bool is_stated = family != nullptr && family->section("architecture").is_string();
    return is_stated ? family->section("architecture").get<std::string>() : "";
}

class TensorLister {
public:
    TensorLister(const Model& model, FamilyTensors tensors)
        : tensors_(std::make_shared<const FamilyTensors>(std::move(tensors))), scope_(model) {}

    std::vector<ExpectedTensor> list() && {
        add(tensors_->tree(), "");
        return std::move(expected_);
    }

private:
    [[nodiscard]] bool holds(const std::optional<Formula>& formula) {
        return formula && formula->holds(scope_.at(indices_));
    }

    /// `name` ends with the node's key.
    void add(const TensorNode& node, const std::string& name) {
        if (++steps_ > most_listing_steps) {
            throw Error(ErrorKind::unsupported,
                        refusal("too-many-tensors", "it calls for more tensors than any model has."));
        }
        if (const std::size_t open = name.find('{'); open != std::string::npos) {
            const std::size_t close = name.find('}', open);
            const std::string index = name.substr(open + 1, close - open - 1);
            for (std::int64_t number = 0, count = scope_.count_of(index, indices_); number < count; ++number) {
                indices_[index] = number;
                add(node, fmt::format("{}{}{}", name.substr(0, open), number, name.substr(close + 1)));
            }
            indices_.erase(index);
            return;
        }
        if ((node.condition && !holds(node.condition)) || holds(node.optional)) return;
        for (const TensorNode& member : node.members) add(member, name + member.key);
        const TensorRow* row = node.row ? &tensors_->rows()[*node.row] : nullptr;
        if (row == nullptr || holds(row->tied)) return;
        expected_.push_back({name, scope_.shape_of(*row, indices_), {tensors_, row}, indices_});
    }

    std::shared_ptr<const FamilyTensors> tensors_;
    FormulaScope scope_;
    Indices indices_;
    std::int64_t steps_ = 0;
    std::vector<ExpectedTensor> expected_;
};

}  // namespace

FormulaScope::FormulaScope(const Model& model) : config_(model.config) {
    const std::string name = class_of(config_);
    assume("task", ClassName(name.empty() ? architecture_of(model.family) : name).task);
    const Json labels = config_.value("id2label");
    const Json count = config_.value("num_labels");
    assume("labels", !count.is_null() ? count : Json(labels.is_object() ? labels.size() : 2));
    const Json layers = config_.value("per_layer_config");
    for (const auto& layer : layers.items()) {
        const std::optional<std::int64_t> number = parse_integer(layer.key());
        if (number) layer_settings_[*number] = std::make_shared<const Json>(layer.value());
    }
}

Formula::Lookup FormulaScope::at(const Indices& indices) {
    return [this, &indices](std::string_view name) { return value(name, indices); };
}

std::int64_t FormulaScope::count_of(const std::string& name, const Indices& indices) {
    return Formula(name + "s").size(at(indices));
}

Dims FormulaScope::shape_of(const TensorRow& row, const Indices& indices) {
    Dims shape;
    for (const Formula& extent : row.shape) shape.push_back(extent.size(at(indices)));
    return shape;
}

void FormulaScope::assume(const std::string& name, Json value) {
    assumed_[name] = std::make_shared<const Json>(std::move(value));
    known_.clear();
}

Json FormulaScope::value(std::string_view name, const Indices& indices) {
    if (const auto known = known_.find(name); known != known_.end()) return *known->second;
    bool varies = !layer_settings_.empty();
    Json found = config_.lookup([&](std::string_view inner) {
        varies = varies || inner == "layer" || indices.contains(std::string(inner));
        return own_value(inner, indices);
    })(name);
    if (!varies) known_.emplace(name, std::make_shared<const Json>(found));
    return found;
}

Json FormulaScope::own_value(std::string_view name, const Indices& indices) const {
    if (const auto index = indices.find(std::string(name)); index != indices.end()) return index->second;
    if (const auto assumed = assumed_.find(name); assumed != assumed_.end()) return *assumed->second;
    const auto layer = indices.find("layer");
    const auto own = layer == indices.end() ? layer_settings_.end() : layer_settings_.find(layer->second);
    return own != layer_settings_.end() && own->second->contains(name) ? own->second->at(name) : Json();
}

Formula::Lookup lookup_at(const Model& model, Indices indices) {
    return [scope = std::make_shared<FormulaScope>(model), indices = std::move(indices)](std::string_view name) {
        return scope->at(indices)(name);
    };
}

std::string class_of(const ModelConfig& config) {
    const Json classes = config.value("architectures");
    return classes.is_array() && !classes.empty() && classes[0].is_string() ? classes[0].get<std::string>() : "";
}

std::optional<FamilyTensors> tensors_of(const Model& model) {
    if (model.family == nullptr) return std::nullopt;
    FamilyTensors tensors(*model.family);
    const std::string name = class_of(model.config);
    const ClassName own(name);
    const bool has_own_code = !model.config.value("auto_map").is_null();
    if (tensors.rows().empty() || (!name.empty() && own.task.empty())) return std::nullopt;
    if (has_own_code && own.family != ClassName(architecture_of(model.family)).family) return std::nullopt;
    const std::optional<Formula>& condition = tensors.tree().condition;
    if (condition && !condition->holds(lookup_at(model, {}))) return std::nullopt;
    return tensors;
}

std::optional<bool> is_head_tied(const Model& model) {
    if (const std::optional<FamilyTensors> tensors = tensors_of(model)) {
        const auto head = tensors->match(tensors->head());
        return head && head->row->tied && head->row->tied->holds(lookup_at(model, {}));
    }
    const Json is_tied = model.config.value("tie_word_embeddings");
    return is_tied.is_boolean() ? std::optional(is_tied.get<bool>()) : std::nullopt;
}

std::vector<ExpectedTensor> expected_tensors(const Model& model) {
    std::optional<FamilyTensors> tensors = tensors_of(model);
    if (!tensors) return {};
    return in_context(model.config.label(), [&] { return TensorLister(model, std::move(*tensors)).list(); });
}

}  // namespace shardwright
