#pragma once

#include <string_view>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::recipes {

/// What a format's own tools expect of the model in it.
struct Conventions {
    /// The naming that it implies, as in `Translation::names`; "" if any will do.
    std::string_view names = {};
    bool holds_only_weights = false;
    /// Whether a trainer loads it, and so needs the whole model that its settings describe.
    bool is_trainers = false;
    /// Whether its writer corrects the layout in the trainer's settings by itself.
    bool updates_its_layout = false;
    /// Its writer puts a prefix before Megatron's names, and takes others as they are.
    bool wraps_megatrons_names = false;
};

[[nodiscard]] Conventions conventions_of(std::string_view format);

}  // namespace shardwright::recipes
