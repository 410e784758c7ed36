#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shardwright::views {

/// A tensor's name cut at its first number, which in a repeated model counts the layers.
struct LayerName {
    std::optional<std::int64_t> layer;
    /// The name with `*` for that number: "model.layers.*.mlp.up_proj.weight".
    std::string module;

    /// The number is a whole key, as in "layers.3", or ends one after an underscore, as in "layers_3".
    [[nodiscard]] static LayerName of(std::string_view name);
};

}  // namespace shardwright::views
