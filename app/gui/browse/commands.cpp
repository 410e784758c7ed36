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

std::string ls_command(const Place& place, const std::string& group) {
    api::InputRequest input = place.input();
    if (!group.empty()) input.selection.include = {literal_pattern(group) + ".*"};
    return "shardwright ls " + api::path_argument(input.path) + api::shell_words_of(input);
}

std::string show_command(const Place& place, const std::string& name, const std::string& slice) {
    return fmt::format("shardwright show {}{}{} {}{}", api::path_argument(place.path),
                       api::shell_words_of(place.input()), slice.empty() ? "" : " --slice " + shell_quote(slice),
                       name.starts_with('-') ? "-- " : "", shell_quote(name));
}

std::string stats_command(const Place& place, const std::string& tensor) {
    api::StatsRequest request{place.input()};
    request.input.selection.include = {literal_pattern(tensor)};
    return api::command_line(request);
}

}  // namespace shardwright::gui
