#include "converters/model/config_json.h"

#include <algorithm>

#include "converters/containers/python_json.h"
#include "core/base/error.h"
#include "core/base/json_reader.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::config_json {
namespace {

constexpr std::string_view file_name = "config.json";
constexpr std::string_view blanks = " \t\r\n";

/// Where a member of an object lies in the text.
struct Member {
    std::string_view key;
    std::size_t begin;
    std::size_t value;
    std::size_t end;
};

/// The place of the first of `stops` that is outside strings and brackets.
std::size_t scan_to(std::string_view text, std::size_t at, std::string_view stops) {
    int depth = 0;
    for (bool is_quoted = false; at < text.size(); ++at) {
        const char letter = text[at];
        if (letter == '\\') {
            ++at;
        } else if (letter == '"') {
            is_quoted = !is_quoted;
        } else if (!is_quoted) {
            if (depth == 0 && stops.find(letter) != std::string_view::npos) return at;
            depth +=
                static_cast<int>(letter == '{' || letter == '[') - static_cast<int>(letter == '}' || letter == ']');
        }
    }
    throw Error(ErrorKind::damaged, "{} ends in the middle of an object", file_name);
}

/// `text` is valid JSON, with an object at `open`.
std::vector<Member> members_at(std::string_view text, std::size_t open) {
    std::vector<Member> members;
    for (std::size_t at = open; text[at] != '}';) {
        const std::size_t begin = text.find_first_not_of(blanks, at + 1);
        if (text[begin] == '}') break;
        const std::size_t colon = scan_to(text, begin, ":");
        at = scan_to(text, colon, ",}");
        members.push_back({text.substr(begin + 1, text.rfind('"', colon) - begin - 1), begin,
                           text.find_first_not_of(blanks, colon + 1), text.find_last_not_of(blanks, at - 1) + 1});
    }
    return members;
}

/// False if the object has no such member.
bool edit_member(std::string& text, std::size_t open, std::string_view key, std::optional<std::string_view> value) {
    const std::vector<Member> members = members_at(text, open);
    const auto member = std::ranges::find(members, key, &Member::key);
    if (member == members.end()) return false;
    if (value) {
        text.replace(member->value, member->end - member->value, *value);
    } else if (member + 1 != members.end()) {
        text.erase(member->begin, member[1].begin - member->begin);
    } else {
        const std::size_t begin = member == members.begin() ? member->begin : member[-1].end;
        text.erase(begin, member->end - begin);
    }
    return true;
}

}  // namespace

Value read(const Checkpoint& checkpoint) {
    const SharedSource file = side_file(checkpoint, file_name);
    return file ? read_python_json(*file) : Value();
}

ValueRef setting(ValueRef config, std::string_view key) {
    const ValueRef top = config.find(key);
    return is_given(top) ? top : config.find("text_config").find(key);
}

std::string_view text_of(ValueRef field) {
    return field.is(ValueKind::text) ? field.as_string() : "";
}

bool edit(Checkpoint& checkpoint, std::string_view key, std::optional<std::string_view> value) {
    if (!read(checkpoint).is(ValueKind::dict)) return false;
    return edit_side_file(checkpoint, file_name, [&](std::string text) {
        text = without_json_comments(text);
        const std::size_t open = text.find('{');
        bool is_there = edit_member(text, open, key, value);
        const std::vector<Member> members = members_at(text, open);
        if (const auto inner = std::ranges::find(members, "text_config", &Member::key);
            inner != members.end() && text[inner->value] == '{') {
            is_there = edit_member(text, inner->value, key, value) || is_there;
        }
        if (!is_there && value) {
            const std::string indent = members.empty() ? "" : text.substr(open + 1, members.front().begin - open - 1);
            text.insert(members.empty() ? open + 1 : members.back().end,
                        fmt::format("{}{}\"{}\": {}", members.empty() ? "" : ",", indent, key, *value));
        }
        return text;
    });
}

}  // namespace shardwright::config_json
