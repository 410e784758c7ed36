#include "converters/model/name_pattern.h"

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

bool is_index(const std::string& key) {
    return key.ends_with('}');
}

/// What stands before the brace, or all of a key without one.
std::string_view text_before_index(const std::string& key) {
    return std::string_view(key).substr(0, key.find('{'));
}

std::string index_name(const std::string& key) {
    const std::size_t start = key.find('{') + 1;
    return key.substr(start, key.size() - start - 1);
}

}  // namespace

NamePattern::NamePattern(std::string_view text) {
    for (const std::string_view key : split(text, '.')) {
        const std::string& added = keys_.emplace_back(key);
        const std::string bare = is_index(added) ? index_name(added) : added;
        if (bare.empty() || bare.find_first_of("{}*") != std::string::npos ||
            text_before_index(added).find_first_of("}*") != std::string::npos) {
            throw Error(ErrorKind::usage, "'{}' is not a name such as layers.{{layer}}.mlp.weight", text);
        }
    }
}

std::vector<std::string> NamePattern::index_names() const {
    std::vector<std::string> names;
    for (const std::string& key : keys_) {
        if (is_index(key)) names.push_back(index_name(key));
    }
    return names;
}

NamePattern NamePattern::without(const std::string& index) const {
    NamePattern shorter = *this;
    std::erase(shorter.keys_, "{" + index + "}");
    return shorter;
}

std::optional<Indices> NamePattern::match(std::span<const std::string_view> keys) const {
    if (keys.size() < keys_.size()) return std::nullopt;
    for (std::size_t i = 0; i < keys_.size(); ++i) {
        if (!is_index(keys_[i]) && keys_[i] != keys[i]) return std::nullopt;
    }
    Indices indices;
    for (std::size_t i = 0; i < keys_.size(); ++i) {
        if (!is_index(keys_[i])) continue;
        const std::string_view before = text_before_index(keys_[i]);
        if (!keys[i].starts_with(before)) return std::nullopt;
        const std::string_view digits = keys[i].substr(before.size());
        const auto number = parse_integer(digits);
        if (!number || *number < 0 || std::to_string(*number) != digits) return std::nullopt;
        indices[index_name(keys_[i])] = *number;
    }
    return indices;
}

std::string NamePattern::filled(const Indices& indices) const {
    std::vector<std::string> keys = keys_;
    for (std::string& key : keys) {
        const auto number = is_index(key) ? indices.find(index_name(key)) : indices.end();
        if (number != indices.end()) key = fmt::format("{}{}", text_before_index(key), number->second);
    }
    return join(keys, ".");
}

}  // namespace shardwright
