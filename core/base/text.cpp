#include "core/base/text.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "core/base/c_locale.h"
#include "core/base/characters.h"

namespace shardwright {
namespace {

bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/// Removes the leading digits of `text`, and returns them without their leading zeros.
std::string_view take_number(std::string_view& text) {
    std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
    text.remove_prefix(digits.size());
    digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
    return digits;
}

/// Swapping two neighbours counts as one edit, since it is the commonest slip.
std::size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<std::size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    std::vector<std::size_t> above = row;
    std::vector<std::size_t> two_above = row;
    for (std::size_t i = 1; i <= a.size(); ++i) {
        std::swap(two_above, above);
        std::swap(above, row);
        row[0] = i;
        for (std::size_t j = 1; j <= b.size(); ++j) {
            row[j] = std::min({above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), above[j] + 1, row[j - 1] + 1});
            const bool is_swap = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
            if (is_swap) row[j] = std::min(row[j], two_above[j - 2] + 1);
        }
    }
    return row.back();
}

/// `most` + 1 for anything farther than `most`. Case does not count, and nor does a lacking first or last part.
std::size_t distance_to(const std::string& typed, const std::string& candidate, std::size_t most) {
    if (candidate.ends_with("." + typed)) return 0;
    if (candidate.starts_with(typed + "-") || candidate.starts_with(typed + "_")) return most;
    const auto [shorter, longer] = std::minmax({typed.size(), candidate.size()});
    return longer - shorter > most ? most + 1 : edit_distance(typed, candidate);
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (std::size_t at = text.find(separator); at != std::string_view::npos; at = text.find(separator)) {
        parts.push_back(text.substr(0, at));
        text.remove_prefix(at + 1);
    }
    parts.push_back(text);
    return parts;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
    std::string joined;
    for (const std::string& part : parts) {
        if (&part != parts.data()) joined += separator;
        joined += part;
    }
    return joined;
}

std::string_view trim(std::string_view text) {
    constexpr std::string_view blank = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
    return text.substr(0, text.find_last_not_of(blank) + 1);
}

std::string lower_case(std::string_view text) {
    std::string lowered(text);
    for (char& c : lowered) {
        if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    }
    return lowered;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
    std::int64_t value = 0;
    const auto [end, failure] = std::from_chars(text.begin(), text.end(), value);
    if (failure != std::errc() || end != text.end()) return std::nullopt;
    return value;
}

bool natural_less(std::string_view a, std::string_view b) {
    std::string_view left = a;
    std::string_view right = b;
    while (!left.empty() && !right.empty()) {
        if (is_digit(left[0]) && is_digit(right[0])) {
            const std::string_view x = take_number(left);
            const std::string_view y = take_number(right);
            if (x != y) return x.size() != y.size() ? x.size() < y.size() : x < y;
        } else if (left[0] != right[0]) {
            return left.substr(0, 1) < right.substr(0, 1);
        } else {
            left.remove_prefix(1);
            right.remove_prefix(1);
        }
    }
    return left.empty() == right.empty() ? a < b : left.empty();
}

bool glob_matches(const std::string& pattern, const std::string& text) {
    const CLocale locale;  // Otherwise `[a-z]` and `?` would select other names in the window than in a script.
    return ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

std::string printable(std::string_view text) {
    std::string shown;
    while (!text.empty()) {
        const Character first = first_character(text);
        if (first.is_printable()) {
            shown += text.substr(0, first.length);
        } else {
            shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
        }
        text.remove_prefix(first.is_printable() ? first.length : 1);
    }
    return shown;
}

std::string shell_quote(std::string_view word) {
    constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
    if (!word.empty() && word.find_first_not_of(plain) == std::string_view::npos) return std::string(word);
    std::string quoted = "'";
    while (!word.empty()) {
        const Character first = first_character(word);
        // A command is pasted into a terminal, so a control character is spelled out. `$()` would drop a line end.
        const bool is_literal = first.is_printable() || first.code == '\n';
        if (first.code == '\'') {
            quoted += R"('\'')";
        } else if (is_literal) {
            quoted += word.substr(0, first.length);
        } else {
            quoted += fmt::format(R"sh('"$(printf '\{:03o}')"')sh", static_cast<unsigned char>(word[0]));
        }
        word.remove_prefix(is_literal ? first.length : 1);
    }
    return quoted + "'";
}

std::string quote_some(std::span<const std::string> names, std::size_t most) {
    const std::size_t shown = std::min(most, names.size());
    std::string text = "'" + join(names.first(shown), "', '") + "'";
    if (shown < names.size()) text += fmt::format(" and {} more", names.size() - shown);
    return text;
}

std::string suggestion(std::string_view typed, std::span<const std::string> candidates) {
    const std::string lowered = lower_case(typed);
    // Any word of two letters is two edits from any other.
    const std::size_t most = typed.size() <= 2 ? 1 : std::max<std::size_t>(2, typed.size() / 4);
    const std::string* best = nullptr;
    std::size_t least = most + 1;
    for (const std::string& candidate : candidates) {
        const std::size_t distance = distance_to(lowered, lower_case(candidate), most);
        if (distance < least) {
            least = distance;
            best = &candidate;
        }
    }
    return best != nullptr ? fmt::format(" Did you mean '{}'?", *best) : "";
}

}  // namespace shardwright
