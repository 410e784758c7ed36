#pragma once

#include "converters/model/model_config.h"

/// What a model's settings say about its weights.
namespace shardwright::checks {

/// The extent of one axis of the weights whose names end in a certain way.
struct Extent {
    std::string_view end_of_name;
    int axis;               ///< From the end, so that it holds for stacked layers too.
    std::int64_t expected;  ///< 0 if the settings do not say.
    std::string_view meaning;
};

/// What a model's settings call for among the weights below one prefix.
struct ExpectedShapes {
    std::string label;
    std::string root;
    std::vector<Extent> extents;
    std::string_view layers_key;
    std::int64_t layers = 0;
    /// Layers for predicting further tokens, which may be stored after the others.
    std::int64_t optional_layers = 0;
    std::int64_t experts = 0;
    /// The end of the name of an output layer that must be there, if any.
    std::string_view output = {};
    bool is_certain = true;
    /// Where a name ends in the first, one that ends in the second must be there too.
    std::vector<std::pair<std::string_view, std::string_view>> partners = {};
};

/// Each gives nothing unless there are settings, and `weights` have the names that go with them. They throw if a
/// setting is of an unusual kind.
[[nodiscard]] std::optional<ExpectedShapes> shapes_expected_by_trainer(const Checkpoint& checkpoint,
                                                                       std::span<const std::string_view> weights);
/// This one guesses, for a family whose weights are not known. A shape that differs may be by design there, as a gate
/// inside the query projection is.
[[nodiscard]] std::optional<ExpectedShapes> shapes_expected_by_hf(const ModelConfig& config,
                                                                  std::span<const std::string_view> weights);

}  // namespace shardwright::checks
