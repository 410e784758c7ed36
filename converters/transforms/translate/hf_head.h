#pragma once

#include "converters/model/model.h"

/// How config.json follows the head of a classifier or a reward model, which training adds to a base or resizes.
namespace shardwright::recipes {

/// Whether transformers gives this tensor a row for each label.
[[nodiscard]] bool is_label_head(std::string_view name);

/// Whether this tensor belongs to a head that predicts tokens.
[[nodiscard]] bool is_token_head(std::string_view name);

/// The class of the same family for a task such as "SequenceClassification". "" if the config's class does not tell.
[[nodiscard]] std::string class_for(const ModelConfig& config, const std::string& task);

/// "LABEL_0" and so on, as transformers calls labels that have no names.
[[nodiscard]] std::vector<std::string> numbered_labels(std::int64_t count);

/// False if there is no config.json that counts labels as transformers does.
bool state_labels(Model& model, std::span<const std::string> labels);

void state_class(Model& model, const std::string& name);

/// Gives a config.json that came from the base the class and the labels of the head that `hf` has. Returns whether
/// that changed it. A new head that does not tell its class is a harm if it is exported.
bool follow_trained_head(Model& hf);

}  // namespace shardwright::recipes
