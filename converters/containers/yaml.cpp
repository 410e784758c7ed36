#include "converters/containers/yaml.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <unordered_map>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/value_builder.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

using Id = ValueBuilder::Id;

constexpr std::int64_t max_file_bytes = 16 * mebibyte;
/// The parser takes some hundred bytes for each token, and has no limit of its own. Each has one of these marks.
constexpr std::string_view marks = "[]{},:?-&*!'\"";
constexpr std::int64_t max_marks = 250'000;
/// What aliases may expand a file to. A value counts as `bytes_of_a_value`, and a string with its length besides.
constexpr std::int64_t max_expanded_bytes = 64 * mebibyte;
constexpr std::int64_t bytes_of_a_value = 64;

Error too_deep() {
    return {ErrorKind::unsupported, "it is nested too deeply, or an alias holds itself: the limit is {} levels",
            max_nesting};
}

std::optional<double> real_in(std::string_view word) {
    if (word == ".nan") return std::numeric_limits<double>::quiet_NaN();
    if (word == ".inf" || word == "-.inf") return (word == ".inf" ? 1 : -1) * std::numeric_limits<double>::infinity();
    double real = 0;
    const auto [end, failure] = std::from_chars(word.begin(), word.end(), real);
    return failure == std::errc() && end == word.end() ? std::optional(real) : std::nullopt;
}

/// Reads scalars, repeated keys and `<<` as PyYAML does, since that is what the trainers use.
class Importer {
public:
    Id add(const YAML::Node& node, std::size_t depth = 0) {
        charge(node, depth);
        if (node.IsScalar()) return scalar(node);
        if (node.IsSequence()) {
            std::vector<Id> elements;
            for (const YAML::Node& element : node) elements.push_back(add(element, depth + 1));
            return builder_.list(elements);
        }
        if (!node.IsMap()) return ValueBuilder::none();
        Mapping mapping;
        add_members(node, depth, mapping);
        return builder_.dict(mapping.members);
    }

    Value finish(Id root) && { return std::move(builder_).finish(root); }

private:
    struct Mapping {
        std::vector<ValueBuilder::Member> members;
        std::unordered_map<std::string, std::size_t> places;

        void set(const std::string& key, Id value) {
            const auto [place, is_new] = places.try_emplace(key, members.size());
            (is_new ? members.emplace_back(key, value) : members[place->second]).second = value;
        }
    };

    void charge(const YAML::Node& node, std::size_t depth) {
        if (depth > max_nesting) throw too_deep();
        bytes_left_ -= bytes_of_a_value + std::ssize(node.Scalar());
        if (bytes_left_ >= 0) return;
        throw Error(ErrorKind::unsupported, "its aliases expand it beyond the limit of {} MiB",
                    max_expanded_bytes / mebibyte);
    }

    static bool is_merge_key(const YAML::Node& key) { return key.Scalar() == "<<" && key.Tag() != "!"; }

    void add_members(const YAML::Node& map, std::size_t depth, Mapping& mapping) {
        for (const auto& member : map) {
            if (is_merge_key(member.first)) merge(member.second, depth + 1, mapping);
        }
        for (const auto& member : map) {
            charge(member.first, depth);
            if (!is_merge_key(member.first)) mapping.set(member.first.Scalar(), add(member.second, depth + 1));
        }
    }

    /// Of several mappings, the first has the last word.
    void merge(const YAML::Node& source, std::size_t depth, Mapping& mapping) {
        charge(source, depth);
        if (source.IsMap()) {
            add_members(source, depth, mapping);
        } else if (source.IsSequence()) {
            for (std::size_t i = source.size(); i-- > 0;) merge(source[i], depth + 1, mapping);
        } else {
            throw Error(ErrorKind::damaged, "it is not valid YAML: line {}: << takes mappings", source.Mark().line + 1);
        }
    }

    Id scalar(const YAML::Node& node) {
        const std::string& text = node.Scalar();
        const bool is_quoted = node.Tag() == "!";
        if (is_quoted) return builder_.text(text);
        const std::string word = lower_case(text);
        if (word == "true" || word == "yes" || word == "on") return ValueBuilder::boolean(true);
        if (word == "false" || word == "no" || word == "off") return ValueBuilder::boolean(false);
        const std::string_view number = std::string_view(word).substr(word.starts_with('+') ? 1 : 0);
        if (const auto integer = parse_integer(number)) return builder_.integer(*integer);
        const std::optional<double> real = real_in(number);
        return real ? builder_.real(*real) : builder_.text(text);
    }

    ValueBuilder builder_;
    std::int64_t bytes_left_ = max_expanded_bytes;
};

/// Writes documents anew, so an alias is never changed together with its anchor.
class YamlWriter {
public:
    YamlWriter() { out_.SetNullFormat(YAML::LowerNull); }

    void add(const Json& value) {
        if (value.is_structured() && value.empty()) out_ << YAML::Flow;
        if (value.is_object()) {
            out_ << YAML::BeginMap;
            add_members(value);
            out_ << YAML::EndMap;
        } else if (value.is_array()) {
            out_ << YAML::BeginSeq;
            for (const Json& element : value) add(element);
            out_ << YAML::EndSeq;
        } else if (value.is_null()) {
            out_ << YAML::Null;
        } else if (value.is_string()) {
            add_text(value.get<std::string>());
        } else {
            static const RE2 bare_exponent(R"(^(-?\d+)e)");  // PyYAML takes 1e-06 for text.
            std::string literal = value.dump();
            RE2::Replace(&literal, bare_exponent, R"(\1.0e)");
            out_ << literal;
        }
    }

    void add(const YAML::Node& node, const Json& patch = Json::object()) {
        if (!patch.is_object() || (!node.IsMap() && !patch.empty())) {
            add(patch);
            return;
        }
        const std::string& tag = node.Tag();
        if (tag.size() > 1) out_ << YAML::VerbatimTag(tag);
        if (node.IsScalar()) {
            out_ << (tag == "!" ? YAML::DoubleQuoted : YAML::Auto) << node.Scalar();
        } else if (node.IsSequence()) {
            out_ << (node.size() == 0 ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
            for (const YAML::Node& element : node) add(element);
            out_ << YAML::EndSeq;
        } else if (node.IsMap()) {
            add_mapping(node, patch);
        } else {
            out_ << YAML::Null;
        }
    }

    [[nodiscard]] std::string text() const { return std::string(out_.c_str(), out_.size()) + "\n"; }

private:
    void add_text(const std::string& text) {
        static const RE2 word(R"([A-Za-z_][\w./]*)");
        static const RE2 keyword("(?i)true|false|yes|no|on|off|null|nan|inf(inity)?");
        const bool is_plain = RE2::FullMatch(text, word) && !RE2::FullMatch(text, keyword);
        out_ << (is_plain ? YAML::Auto : YAML::DoubleQuoted) << text;
    }

    void add_members(const Json& object) {
        for (const auto& [key, member] : object.items()) {
            add_text(key);
            add(member);
        }
    }

    void add_mapping(const YAML::Node& map, const Json& patch) {
        Json added = patch;
        out_ << (map.size() + patch.size() == 0 ? YAML::Flow : YAML::Block) << YAML::BeginMap;
        for (const auto& member : map) {
            add(member.first);
            add(member.second, patch.value(member.first.Scalar(), Json::object()));
            added.erase(member.first.Scalar());
        }
        add_members(added);
        out_ << YAML::EndMap;
    }

    YAML::Emitter out_;
};

/// Whether `patch` would leave `value` as it is.
bool has_already(ValueRef value, const Json& patch) {
    if (patch.is_object()) {
        return std::ranges::all_of(patch.get_ref<const Json::object_t&>(), [&](const auto& member) {
            return has_already(value.find(member.first), member.second);
        });
    }
    if (value.is(ValueKind::boolean)) return patch == value.as_boolean();
    if (value.is(ValueKind::integer)) return patch == value.as_integer();
    if (value.is(ValueKind::text)) return patch == std::string(value.as_string());
    return value.is(ValueKind::none) && patch.is_null();
}

}  // namespace

std::string yaml_text(const Json& document) {
    YamlWriter writer;
    writer.add(document);
    return writer.text();
}

std::string patched_yaml(const ByteSource& file, const Json& patch) {
    // Reading it first applies the limits on size, depth and aliases.
    const bool is_unchanged = has_already(read_yaml(file), patch);
    std::string text = file.read_all(max_file_bytes);
    if (is_unchanged) return text;
    YamlWriter writer;
    writer.add(YAML::Load(decoded_text(text)), patch);
    return writer.text();
}

Value read_yaml(const ByteSource& file) {
    return in_context(file.label(), [&] {
        const std::string text = decoded_text(file.read_all(max_file_bytes));
        if (std::ranges::count_if(text, [](char c) { return marks.find(c) != std::string_view::npos; }) > max_marks) {
            throw Error(ErrorKind::unsupported, "it is too large for settings: the limit is {}",
                        counted(max_marks, "punctuation mark"));
        }
        try {
            Importer importer;
            const Id root = importer.add(YAML::Load(text));
            return std::move(importer).finish(root);
        } catch (const YAML::DeepRecursion&) {
            throw too_deep();
        } catch (const YAML::Exception& failure) {
            throw Error(ErrorKind::damaged, "it is not valid YAML: line {}: {}", failure.mark.line + 1, failure.msg);
        }
    });
}

}  // namespace shardwright
