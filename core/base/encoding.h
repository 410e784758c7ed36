#pragma once

#include <string>
#include <string_view>

namespace shardwright {

/// The UTF-8 text of a file that an editor or a shell may have saved: without its byte-order mark, and decoded if that
/// says UTF-16, as PowerShell's `>` writes. Throws if the UTF-16 is broken.
[[nodiscard]] std::string decoded_text(std::string_view bytes);

}  // namespace shardwright
