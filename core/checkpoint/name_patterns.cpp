#include "core/checkpoint/name_patterns.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/base/text.h"

namespace shardwright {
namespace {

/// A name as texts with a number between each two.
struct Cut {
    std::vector<std::string_view> texts;
    std::vector<std::int64_t> numbers;
};

Cut cut_at_numbers(std::string_view name) {
    constexpr std::string_view digits = "0123456789";
    Cut cut;
    std::size_t text_begin = 0;
    for (std::size_t begin = name.find_first_of(digits); begin != std::string_view::npos;) {
        const std::size_t end = std::min(name.find_first_not_of(digits, begin), name.size());
        const std::optional<std::int64_t> number = parse_integer(name.substr(begin, end - begin));
        const bool stands_alone = (begin == 0 || name[begin - 1] == '.' || name[begin - 1] == '_') &&
                                  (end == name.size() || name[end] == '.' || name[end] == '_');
        if (number && stands_alone && (name[begin] != '0' || end == begin + 1)) {
            cut.texts.push_back(name.substr(text_begin, begin - text_begin));
            cut.numbers.push_back(*number);
            text_begin = end;
        }
        begin = name.find_first_of(digits, end);
    }
    cut.texts.push_back(name.substr(text_begin));
    return cut;
}

/// "{0..3,7}", or "7".
std::string ranges_text(const std::set<std::int64_t>& numbers) {
    constexpr std::size_t max_ranges = 6;
    if (numbers.size() == 1) return std::to_string(*numbers.begin());
    std::vector<std::string> ranges;
    for (auto next = numbers.begin(); next != numbers.end();) {
        const std::int64_t first = *next;
        std::int64_t last = first;
        for (++next; next != numbers.end() && *next - 1 == last; ++next) ++last;
        ranges.push_back(first == last ? std::to_string(first) : fmt::format("{}..{}", first, last));
    }
    if (ranges.size() > max_ranges) {
        ranges.erase(ranges.begin() + max_ranges - 1, ranges.end() - 1);
        ranges[max_ranges - 2] = "…";
    }
    return "{" + join(ranges, ",") + "}";
}

}  // namespace

std::string pattern_of(std::string_view name) {
    const Cut cut = cut_at_numbers(name);
    std::string pattern(cut.texts.front());
    for (const std::string_view text : std::span(cut.texts).subspan(1)) (pattern += '#') += text;
    return pattern;
}

std::string folded_name(std::span<const std::string> names) {
    const Cut first = cut_at_numbers(names.front());
    std::vector<std::set<std::int64_t>> numbers(first.numbers.size());
    for (const std::string& name : names) {
        const Cut cut = cut_at_numbers(name);
        for (std::size_t i = 0; i < std::min(numbers.size(), cut.numbers.size()); ++i) {
            numbers[i].insert(cut.numbers[i]);
        }
    }
    std::string folded(first.texts.front());
    for (std::size_t i = 0; i < numbers.size(); ++i) (folded += ranges_text(numbers[i])) += first.texts[i + 1];
    return folded;
}

std::vector<std::vector<std::size_t>> group_equal(std::span<const std::string> keys) {
    std::vector<std::vector<std::size_t>> groups;
    std::unordered_map<std::string_view, std::size_t> group_of;
    for (std::size_t i = 0; i < keys.size(); ++i) {
        const auto [found, is_new] = group_of.try_emplace(keys[i], groups.size());
        if (is_new) groups.emplace_back();
        groups[found->second].push_back(i);
    }
    return groups;
}

}  // namespace shardwright
