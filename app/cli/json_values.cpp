#include "app/cli/json_values.h"

#include <fmt/format.h>

#include <cmath>
#include <optional>

#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

std::string json_number(double number) {
    if (std::isnan(number)) return R"("nan")";
    if (std::isinf(number)) return number > 0 ? R"("inf")" : R"("-inf")";
    const std::string text = fmt::to_string(number);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::optional<std::string> json_plain(ValueRef given) {
    const ValueRef value = given.plain();
    switch (value.kind()) {
        case ValueKind::none: return "null";
        case ValueKind::boolean: return json_of(value.as_boolean());
        case ValueKind::integer: return json_of(value.as_integer());
        case ValueKind::real: return json_number(value.as_real());
        case ValueKind::text: return json_string(value.as_string());
        case ValueKind::big_integer:
            return value.as_string().size() <= 128 ? std::optional(describe(value, 1000)) : std::nullopt;
        default: return std::nullopt;
    }
}

std::string json_object(const std::vector<std::string>& fields) {
    return fields.empty() ? "{}" : "{\n  " + join(fields, ",\n  ") + "\n }";
}

}  // namespace

std::string json_of(const Element& element) {
    return std::visit(
        []<typename Number>(Number number) {
            if constexpr (std::is_same_v<Number, std::complex<double>>) {
                return fmt::format("[{}, {}]", json_number(number.real()), json_number(number.imag()));
            } else if constexpr (std::is_same_v<Number, double>) {
                return json_number(number);
            } else {
                return fmt::to_string(number);
            }
        },
        element);
}

std::string json_of(const Dims& dims) {
    return fmt::format("[{}]", fmt::join(dims, ", "));
}

std::string json_of(std::span<const std::string> texts) {
    std::vector<std::string> quoted;
    for (const std::string& text : texts) quoted.push_back(json_string(text));
    return "[" + join(quoted, ", ") + "]";
}

std::string json_value_fields(std::span<const NamedValue> values) {
    std::vector<std::string> plain;
    std::vector<std::string> others;
    for (const auto& [name, value] : values) {
        const std::optional<std::string> json = json_plain(value);
        (json ? plain : others)
            .push_back(json_string(name) + ": " + (json ? *json : json_string(describe(value, 200))));
    }
    return fmt::format("\"values\": {},\n \"objects\": {}", json_object(plain), json_object(others));
}

}  // namespace shardwright::cli
