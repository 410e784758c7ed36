#include "views/name_filter.h"

#include <algorithm>

#include "core/base/text.h"

namespace shardwright::views {

NameFilter::NameFilter(std::string_view words) {
    for (const std::string_view word : split(words, ' ')) {
        if (!word.empty()) words_.push_back(lower_case(word));
    }
}

bool NameFilter::keeps(std::string_view name, std::string_view more) const {
    const std::string lowered = lower_case(name);
    const std::string all = lowered + ' ' + lower_case(more);
    return std::ranges::all_of(words_, [&](const std::string& word) {
        if (all.find(word) != std::string::npos) return true;
        return word.find_first_of("*?[") != std::string::npos && glob_matches('*' + word + ".*", lowered + '.');
    });
}

}  // namespace shardwright::views
