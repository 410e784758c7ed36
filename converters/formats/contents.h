#pragma once

#include <string_view>

/// What a state must be like to be saved in a format, which is named as in `--to`.
namespace shardwright {

/// The key that a model's tensors must be under. Empty if any will do.
[[nodiscard]] std::string_view top_key_of(std::string_view format);

/// Whether it has room for anything but tensors.
[[nodiscard]] bool holds_values(std::string_view format);

}  // namespace shardwright
