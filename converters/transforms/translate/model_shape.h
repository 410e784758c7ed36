#pragma once

#include "converters/model/settings.h"
#include "converters/transforms/translate/joining.h"

namespace shardwright::recipes {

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

    /// How many values a recipe's `{index}` has. 0 if that is not known.
    [[nodiscard]] std::int64_t count_of(std::string_view index) const {
        return index == "layer" ? layers : index == "expert" ? experts : 0;
    }

    /// Throws if the two contradict each other.
    [[nodiscard]] static ModelShape of(const Settings& trainer, const Settings& hf);

    /// Throws if a weight under a Hugging Face name contradicts these sizes, or its MLP has no gate. Either would give
    /// rows that have the right shape and the wrong meaning.
    void check(const Checkpoint& hf) const;
};

}  // namespace shardwright::recipes
