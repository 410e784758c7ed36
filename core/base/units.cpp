#include "core/base/units.h"

#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

std::string with_unit(std::int64_t count, std::span<const std::string_view> units) {
    auto value = static_cast<double>(count);
    std::size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
    const int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    return fmt::format("{:.{}f}{}", value, decimals, units[unit]);
}

}  // namespace

std::string format_bytes(std::int64_t bytes) {
    return with_unit(bytes, std::to_array<std::string_view>({" B", " kB", " MB", " GB", " TB", " PB", " EB"}));
}

std::string format_magnitude(std::int64_t count) {
    return with_unit(count, std::to_array<std::string_view>({"", " K", " M", " B", " T"}));
}

std::string format_duration(double seconds) {
    if (seconds < 9.95) return fmt::format("{:.1f} s", seconds);
    const auto whole = std::llround(seconds);
    if (whole < 60) return fmt::format("{} s", whole);
    if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
    return fmt::format("{} h {} min", whole / 3600, whole % 3600 / 60);
}

std::string counted(std::uint64_t count, std::string_view noun) {
    std::string digits = std::to_string(count);
    for (std::size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, ",");
    return fmt::format("{} {}{}", digits, noun, count == 1 ? "" : "s");
}

std::int64_t parse_bytes(std::string_view text) {
    const auto refusal = [&] { return Error(ErrorKind::usage, "'{}' is not a size. Write it as 5G or 256MiB.", text); };
    const std::string_view trimmed = trim(text);
    double number = 0;
    const auto [rest, failure] = std::from_chars(trimmed.begin(), trimmed.end(), number, std::chars_format::fixed);
    std::string unit = lower_case(trim({rest, trimmed.end()}));
    if (unit.ends_with('b')) unit.pop_back();
    if (!unit.empty()) {
        const std::size_t power = std::string_view("kmgt").find(unit[0]);
        const bool is_binary = unit.substr(1) == "i";
        if (power == std::string_view::npos || (unit.size() > 1 && !is_binary)) throw refusal();
        number *= std::pow(is_binary ? 1024.0 : 1000.0, static_cast<double>(power + 1));
    }
    if (failure != std::errc() || !(number >= 1 && number < 9e18)) throw refusal();
    return std::llround(number);
}

}  // namespace shardwright
