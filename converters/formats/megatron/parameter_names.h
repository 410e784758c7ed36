#pragma once

#include <optional>
#include <string>

/// What the name of a parameter in one rank's state dict says about its place in the whole model.
namespace shardwright::megatron {

struct ParameterName {
    /// What comes before the layer's number, such as "decoder.layers.". Empty outside the layers.
    std::string block;
    std::int64_t layer = 0;  ///< Counted from 0 in each stage and virtual chunk.
    /// The rest, as torch_dist spells it.
    std::string key;
    /// Counted from 0 on each expert rank.
    std::optional<std::int64_t> expert;

    /// With `has_separate_norms`, as in the local layer spec, norms get the names that Transformer Engine gives them.
    [[nodiscard]] static ParameterName parse(const std::string& name, bool has_separate_norms);
};

/// How tensor parallelism divides a parameter.
enum class Split : std::uint8_t { unknown, none, rows, columns };

[[nodiscard]] Split split_of(const std::string& key);

/// For a parameter of an MLP's first layer, which may be gated, the key of the weight of its second. Otherwise "".
[[nodiscard]] std::string second_layer_of(const std::string& key);

}  // namespace shardwright::megatron
