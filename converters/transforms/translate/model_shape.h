#pragma once

#include "converters/model/settings.h"

namespace shardwright::recipes {

/// The attention heads of a model. 0 where they are not known.
struct Heads {
    std::int64_t query = 0;
    std::int64_t key_value = 0;
};

/// What a checkpoint says about its model's sizes, whichever tool said it. 0 where it says nothing.
struct ModelShape {
    Heads heads;
    std::int64_t head_size = 0;
    std::int64_t layers = 0;
    std::int64_t experts = 0;
    /// Some layers have experts and others do not.
    bool has_unlike_layers = false;
    std::optional<bool> is_tied;
    /// Where the sizes come from, for messages.
    std::string label;

    /// Throws if the two contradict each other.
    [[nodiscard]] static ModelShape of(const Settings& trainer, const Settings& hf);
};

}  // namespace shardwright::recipes
