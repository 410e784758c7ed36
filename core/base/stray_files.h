#pragma once

#include <string_view>

namespace shardwright {

/// Whether a file or folder of this name is what a desktop leaves wherever it copies, browses or packs.
[[nodiscard]] constexpr bool is_stray_name(std::string_view name) {
    return name.starts_with("._") || name == ".DS_Store" || name == "__MACOSX" || name == "Thumbs.db";
}

}  // namespace shardwright
