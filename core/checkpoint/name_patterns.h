#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shardwright {

/// `name` with "#" for each number that ends a key or is one, as in layers.3 and layers_3. Repeated layers share it.
[[nodiscard]] std::string pattern_of(std::string_view name);

/// One name for several with the same pattern, with the numbers that occur in each place: "layers.{0..3,7}.weight".
[[nodiscard]] std::string folded_name(std::span<const std::string> names);

/// The positions of `keys`, gathered by equal keys, in the order of each key's first occurrence.
[[nodiscard]] std::vector<std::vector<std::size_t>> group_equal(std::span<const std::string> keys);

}  // namespace shardwright
