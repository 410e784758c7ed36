#include "app/gui/browse/commands.h"

#include <fmt/core.h>

#include "converters/api/options.h"
#include "converters/api/stats.h"
#include "core/base/text.h"

namespace shardwright::gui {
namespace {

/// The pattern that matches just `name`.
std::string literal_pattern(const std::string& name) {
    std::string pattern;
    for (const char letter : name) {
        const bool is_special = std::string_view("*?[\\").find(letter) != std::string_view::npos;
        pattern += is_special ? std::string{'\\', letter} : std::string{letter};
    }
    return pattern;
}

}  // namespace

std::string ls_command(api::InputRequest input, const std::string& group) {
    if (!group.empty() && input.names.empty()) input.selection.include = {literal_pattern(group) + ".*"};
    return "shardwright ls " + api::path_argument(input.path) + api::shell_words_of(input);
}

std::string show_command(const api::InputRequest& input, const std::string& name, const std::string& slice) {
    return fmt::format("shardwright show {}{}{} {}{}", api::path_argument(input.path), api::shell_words_of(input),
                       slice.empty() ? "" : " --slice " + shell_quote(slice), name.starts_with('-') ? "-- " : "",
                       shell_quote(name));
}

std::string stats_command(api::InputRequest input, const std::string& tensor) {
    input.selection.include = {literal_pattern(tensor)};
    return api::command_line(api::StatsRequest{std::move(input)});
}

std::string dequantize_command(api::InputRequest input, const std::string& weight) {
    if (input.names.empty()) input.selection.include = {literal_pattern(weight) + "*"};
    return fmt::format("shardwright convert {} dequantised.safetensors{} --dtype float32",
                       api::path_argument(input.path), api::shell_words_of(input));
}

}  // namespace shardwright::gui
