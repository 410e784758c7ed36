#include "converters/formats/contents.h"

namespace shardwright {

std::string_view top_key_of(std::string_view format) {
    return format == "tunix" ? "model_params" : "";
}

bool holds_values(std::string_view format) {
    return format != "safetensors";
}

}  // namespace shardwright
