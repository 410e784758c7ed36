#pragma once

#include <filesystem>
#include <optional>

namespace shardwright::api {

struct AdapterRequest {
    std::filesystem::path path;
    /// Multiplies the update; 1 if not given. A negative one takes the adapter out.
    std::optional<double> scale = std::nullopt;
    /// In place of the adapter's own. Needed where it records none, as with Tunix.
    std::optional<double> alpha = std::nullopt;
    /// The user's word that the base is the one that PiSSA, OLoRA or their like rewrote before training.
    bool is_base_rewritten = false;
};

}  // namespace shardwright::api
