#include <array>

#include "converters/model/family.h"

namespace shardwright {

std::span<const std::pair<std::string_view, std::string_view>> built_in_family_files() {
    static constexpr auto files = std::to_array<std::pair<std::string_view, std::string_view>>({
#include "converters/model/families/all.inc"
    });
    return files;
}

}  // namespace shardwright
