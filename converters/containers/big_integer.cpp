#include "converters/containers/big_integer.h"

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {

ValueGraph::Id add_decimal_integer(ValueGraph& graph, std::string_view decimal) {
    constexpr std::size_t max_digits = 4300;  // Python's own limit, since the time is quadratic.
    if (const auto value = parse_integer(decimal)) return graph.add_integer(*value);
    const int sign = decimal.starts_with('-') ? -1 : 1;
    const std::string_view digits = decimal.substr(sign < 0 ? 1 : 0);
    if (digits.empty() || digits.size() > max_digits ||
        digits.find_first_not_of("0123456789") != std::string_view::npos) {
        throw Error(ErrorKind::damaged, "a decimal integer that Python would not read");
    }
    std::string bytes(digits.size() / 2 + 1, '\0');  // Two's complement, with room for the sign.
    for (const char digit : digits) {
        int carry = sign * (digit - '0');
        for (char& byte : bytes) {
            carry += 10 * static_cast<unsigned char>(byte);
            byte = static_cast<char>(carry);
            carry >>= 8;
        }
    }
    return graph.add_string(ValueKind::big_integer, bytes);
}

}  // namespace shardwright
