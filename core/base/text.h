#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shardwright {

[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);
[[nodiscard]] std::string join(std::span<const std::string> parts, std::string_view separator);
[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string lower_case(std::string_view text);

/// The whole of `text` as a decimal integer.
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view text);

/// Orders runs of digits by value, so that "layers.9" precedes "layers.10".
[[nodiscard]] bool natural_less(std::string_view a, std::string_view b);

/// Shell-style matching of the whole of `text`: `*` (dots included), `?` and `[a-z]`.
[[nodiscard]] bool glob_matches(const std::string& pattern, const std::string& text);

/// `text` with control characters and invalid UTF-8 spelled as `\xNN`, safe to send to a terminal.
[[nodiscard]] std::string printable(std::string_view text);

/// `word` as a POSIX shell reads it back.
[[nodiscard]] std::string shell_quote(std::string_view word);

/// "'a', 'b', 'c' and 5 more".
[[nodiscard]] std::string quote_some(std::span<const std::string> names, std::size_t most = 3);

/// " Did you mean 'x'?" for the candidate nearest to `typed`, or "" if none is near.
[[nodiscard]] std::string suggestion(std::string_view typed, std::span<const std::string> candidates);

}  // namespace shardwright
