#include "core/analysis/check.h"

#include <array>

namespace shardwright {

std::string_view name_of(CheckStatus status) {
    constexpr std::array<std::string_view, 4> names = {"pass", "warn", "fail", "skip"};
    return names.at(static_cast<std::size_t>(status));
}

}  // namespace shardwright
