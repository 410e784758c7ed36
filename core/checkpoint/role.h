#pragma once

#include <cstdint>
#include <string_view>

namespace shardwright {

enum class Role : std::uint8_t { model, optimizer, bookkeeping };

/// What an entry is for, judged by the names that trainers use. An unknown name counts as part of the model.
[[nodiscard]] Role role_of(std::string_view name);

}  // namespace shardwright
