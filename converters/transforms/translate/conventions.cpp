#include "converters/transforms/translate/conventions.h"

namespace shardwright::recipes {

Conventions conventions_of(std::string_view format) {
    if (format == "hf") return {.names = "hf", .holds_only_weights = true};
    if (format == "nemo") return {.is_trainers = true, .updates_its_layout = true, .wraps_megatrons_names = true};
    if (format.starts_with("megatron")) return {.names = "megatron", .is_trainers = true, .updates_its_layout = true};
    return {};
}

}  // namespace shardwright::recipes
