#pragma once

#include <string>
#include <string_view>

namespace shardwright::api {

/// The code of a harm as a user typed it, in its usual spelling. Throws if there is no such harm.
[[nodiscard]] std::string harm_named(std::string_view typed);

}  // namespace shardwright::api
