#pragma once

#include <set>

#include "converters/model/setting_classes.h"
#include "converters/model/settings.h"

namespace shardwright {

/// Each layer makes work, whether or not the tensors have it.
inline constexpr std::int64_t most_stated_layers = 1024;

/// What Megatron, Megatron-Bridge or NeMo says of a model, under the names of `megatron_fields`, whichever file said
/// it.
class TrainerSettings {
public:
    TrainerSettings() = default;
    /// Throws if a field is of the wrong kind.
    TrainerSettings(Json stated, std::string label);

    /// From Megatron's `args`, run_config.yaml or NeMo's YAML. The tensors tell the biases and norms of which that says
    /// nothing. Empty if the checkpoint has no such settings.
    [[nodiscard]] static TrainerSettings of(const Checkpoint& checkpoint);
    [[nodiscard]] static TrainerSettings of(const recipes::Settings& file);

    explicit operator bool() const { return stated_.is_object(); }
    [[nodiscard]] const std::string& label() const { return label_; }

    /// The fields as they were given. One that is null has its default.
    [[nodiscard]] const Json& stated() const { return stated_; }
    [[nodiscard]] bool states(std::string_view name) const { return stated_.contains(name); }
    /// Those of them that are not null, without the ones that have no effect on this model.
    [[nodiscard]] Json model_fields() const;
    /// What is in effect, in one form: defaults are applied, a frequency is a list with 0 or 1 for each layer, and
    /// `hybrid_layer_pattern` has only the decoder's layers. `dense_layers` numbers the layers with a plain MLP.
    [[nodiscard]] Json value(std::string_view name) const;
    /// The same, but a list of layers is a frequency again where one says as much.
    [[nodiscard]] Json shortest(const std::string& name) const;
    [[nodiscard]] bool has_effect(std::string_view name) const { return effective_.contains(name); }
    [[nodiscard]] bool is_default(std::string_view name) const;
    /// "name=value" as its file has it.
    [[nodiscard]] std::string text_of(const std::string& name) const;

    /// Settings that are set and that nobody has classed, as "name=value".
    [[nodiscard]] const std::vector<std::string>& unclassed() const { return unclassed_; }
    /// The length of the sequences in training. 0 if it is not known.
    [[nodiscard]] std::int64_t trained_length() const { return trained_length_; }

    [[nodiscard]] TrainerSettings with(const Json& changes) const;
    /// A HybridModel whose layers come in pairs, as `*-*E`, is told as the GPTModel that computes the same.
    [[nodiscard]] TrainerSettings as_gpt_model() const;
    /// The reverse.
    [[nodiscard]] TrainerSettings as_hybrid_model() const;

    /// The fields by which the two compute differently.
    [[nodiscard]] std::vector<std::string> differences(const TrainerSettings& other) const;

private:
    Json stated_;
    Json values_;
    std::set<std::string, std::less<>> effective_;
    std::string label_;
    std::map<std::string, std::string> texts_;
    std::vector<std::string> unclassed_;
    std::int64_t trained_length_ = 0;
};

/// The first of the model's own tensors, scalars apart, whose name has that ending. Null if there is none.
[[nodiscard]] const Tensor* find_weight_ending(const Checkpoint& checkpoint, std::string_view ending);

}  // namespace shardwright
