#include "converters/api/option.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

Arguments one_unless_empty(const std::string& name, std::string value, bool is_path = false) {
    return value.empty() ? Arguments() : Arguments{{name, std::move(value), is_path}};
}

}  // namespace

void Option::set(const std::string& text) const {
    if (!value_name.empty() && trim(text).empty()) {
        throw Error(ErrorKind::usage,
                    refusal("empty-value", "the value of --{} is empty. Is a variable not set?", name));
    }
    take(text);
}

Option flag(std::string name, bool& value, std::string help) {
    auto given = [&value, name] { return value ? Arguments{{name}} : Arguments(); };
    return {std::move(name), "", std::move(help), [&value](const std::string&) { value = true; }, std::move(given)};
}

Option option(std::string name, std::string value_name, std::string& value, std::string help) {
    auto given = [&value, name] { return one_unless_empty(name, value); };
    const auto take = [&value](const std::string& text) { value = text; };
    return {std::move(name), std::move(value_name), std::move(help), take, std::move(given)};
}

Option option(std::string name, std::string value_name, std::filesystem::path& value, std::string help) {
    auto given = [&value, name] { return one_unless_empty(name, value.string(), true); };
    const auto take = [&value](const std::string& text) { value = text; };
    return {std::move(name), std::move(value_name), std::move(help), take, std::move(given)};
}

Option option(std::string name, std::string value_name, std::vector<std::string>& values, std::string help) {
    auto given = [&values, name] {
        Arguments arguments;
        for (const std::string& value : values) arguments.push_back({name, value});
        return arguments;
    };
    const auto take = [&values](const std::string& text) { values.push_back(text); };
    return {std::move(name), std::move(value_name), std::move(help), take, std::move(given), true};
}

Option option(std::string name, std::string value_name, std::optional<std::int64_t>& value, std::string help) {
    auto given = [&value, name] { return one_unless_empty(name, value ? std::to_string(*value) : ""); };
    auto take = [&value, name](const std::string& text) {
        value = parse_integer(text);
        if (value.value_or(-1) < 0) {
            throw Error(ErrorKind::usage, "--{}: '{}' is not a whole number from 0", name, text);
        }
    };
    return {std::move(name), std::move(value_name), std::move(help), std::move(take), std::move(given)};
}

Option count_option(std::string name, int& value, int most, std::string help) {
    auto given = [&value, name] { return one_unless_empty(name, value > 0 ? std::to_string(value) : ""); };
    auto take = [&value, name, most](const std::string& text) {
        const std::int64_t count = parse_integer(trim(text)).value_or(0);
        if (count < 1 || count > most) {
            throw Error(ErrorKind::usage, "--{} takes a whole number from 1 to {}, not '{}'", name, most, text);
        }
        value = static_cast<int>(count);
    };
    return {std::move(name), "N", std::move(help), std::move(take), std::move(given)};
}

Options grouped(const std::string& group, Options options) {
    for (Option& row : options) row.group = group;
    return options;
}

Options operator+(Options options, const Options& more) {
    options.insert(options.end(), more.begin(), more.end());
    return options;
}

Arguments arguments_of(const Options& options) {
    Arguments arguments;
    for (const Option& row : options) std::ranges::move(row.given(), std::back_inserter(arguments));
    return arguments;
}

void set(const Options& options, const Argument& argument) {
    const auto row = std::ranges::find(options, argument.option, &Option::name);
    if (row == options.end()) throw Error(ErrorKind::usage, "there is no option --{} here", argument.option);
    row->set(argument.value);
}

std::string shell_words(std::span<const Argument> arguments) {
    std::string words;
    for (const auto& [name, value, is_path] : arguments) {
        words += " --" + name;
        if (!value.empty()) words += " " + (is_path ? path_argument(value) : shell_quote(value));
    }
    return words;
}

std::string path_argument(const std::filesystem::path& path) {
    return shell_quote(path.string().starts_with('-') ? "./" + path.string() : path.string());
}

double number_from(const std::string& name, const std::string& text) {
    const std::string_view digits = std::string_view(text).substr(text.starts_with('+') ? 1 : 0);
    double number = 0;
    const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (failure != std::errc() || end != digits.data() + digits.size() || !std::isfinite(number)) {
        throw Error(ErrorKind::usage, "--{}: '{}' is not a number", name, text);
    }
    return number;
}

std::string choice_from(const std::string& name, const std::string& text, const std::vector<std::string>& choices) {
    std::string word = lower_case(trim(text));
    if (std::ranges::count(choices, word) > 0) return word;
    throw Error(ErrorKind::usage, "--{} takes {}, not '{}'.{}", name, join(choices, " or "), text,
                suggestion(word, choices));
}

}  // namespace shardwright::api
