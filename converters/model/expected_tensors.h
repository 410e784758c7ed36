#pragma once

#include "converters/model/family_tensors.h"
#include "converters/model/model.h"

/// What a family's `tensors` come to under one model's settings.
namespace shardwright {

/// Gives values to the names in a family's formulas: to the indices, also inside `sizes`; to `task`, which is how the
/// name of the model's class ends ("CausalLM", "SequenceClassification", "Model"); to `labels`; and to the settings, as
/// `per_layer_config` has them for the layer. It is for one thread.
class FormulaScope {
public:
    explicit FormulaScope(const Model& model);

    /// It is valid as long as this and `indices` are, and follows their changes.
    [[nodiscard]] Formula::Lookup at(const Indices& indices);
    /// The number of values that the index `name` takes, which is the size of that name with an "s".
    [[nodiscard]] std::int64_t count_of(const std::string& name, const Indices& indices);
    [[nodiscard]] Dims shape_of(const TensorRow& row, const Indices& indices);
    [[nodiscard]] const ModelConfig& config() const { return config_; }
    /// Takes `value` for `name` from here on.
    void assume(const std::string& name, Json value);

private:
    [[nodiscard]] Json value(std::string_view name, const Indices& indices);
    [[nodiscard]] Json own_value(std::string_view name, const Indices& indices) const;

    ModelConfig config_;
    std::map<std::string, std::shared_ptr<const Json>, std::less<>> assumed_;
    /// The values that depend on no index.
    std::map<std::string, std::shared_ptr<const Json>, std::less<>> known_;
    std::map<std::int64_t, std::shared_ptr<const Json>> layer_settings_;
};

/// A lookup that has a scope of its own.
[[nodiscard]] Formula::Lookup lookup_at(const Model& model, Indices indices);

/// The first of the config's `architectures`, or "".
[[nodiscard]] std::string class_of(const ModelConfig& config);

/// Nothing if the family is unknown or lists no tensors, or the model's class is one that may have others.
[[nodiscard]] std::optional<FamilyTensors> tensors_of(const Model& model);

/// Whether transformers ties the output layer to the embedding. Nothing if neither the config nor its family tells.
[[nodiscard]] std::optional<bool> is_head_tied(const Model& model);

struct ExpectedTensor {
    std::string name;
    Dims shape;
    std::shared_ptr<const TensorRow> row;
    Indices indices;
};

/// What a model with these settings must have, under the names of `TensorRow`, so without what is tied or optional.
/// Empty where `tensors_of` gives nothing. Throws if the settings cannot be a model's.
[[nodiscard]] std::vector<ExpectedTensor> expected_tensors(const Model& model);

}  // namespace shardwright
