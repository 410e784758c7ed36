#include "core/layout/rules.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/json_fields.h"
#include "core/base/text.h"
#include "core/tensor/box.h"

namespace shardwright {
namespace {

std::string text_from(const Json& object, const char* field, std::string_view example) {
    if (!object.contains(field)) return "";
    if (object[field].is_string() && !object[field].get<std::string>().empty()) return object[field].get<std::string>();
    throw Error(ErrorKind::usage, R"("{}" must be text such as "{}")", field, example);
}

std::optional<int> axis_from(const Json& axis, const std::string& field, const std::vector<std::string>& other_fields) {
    if (axis.is_null()) return std::nullopt;
    const double number = axis.is_number() ? axis.get<double>() : 0.5;
    if (std::trunc(number) != number || std::abs(number) > max_axes) {
        throw Error(ErrorKind::usage, "\"{}\" must be the number of an axis, or null to keep the tensor whole.{}",
                    field, suggestion(field, other_fields));
    }
    return static_cast<int>(number);
}

Stage stage_from(const Json& rule) {
    const std::string stage = text_from(rule, "stage", "first");
    if (stage == "first" || stage == "last") return stage == "first" ? Stage::first : Stage::last;
    if (stage.empty() || stage == "every") return Stage::every;
    throw Error(ErrorKind::usage, R"("stage" must be "first", "last" or "every")");
}

std::vector<std::int64_t> segments_from(const Json& rule) {
    if (!rule.contains("segments")) return {};
    const Json& shares = rule["segments"];
    const auto is_share = [](const Json& share) {
        return share.is_number_integer() && share > 0 && share <= INT32_MAX;
    };
    if (!shares.is_array() || !std::all_of(shares.begin(), shares.end(), is_share)) {
        throw Error(ErrorKind::usage, R"("segments" must be a list of lengths or shares, such as [4, 1, 1])");
    }
    return shares.get<std::vector<std::int64_t>>();
}

SplitRule rule_from(const Json& json) {
    static const std::vector<std::string> fields{"match", "divides", "gated_before", "segments", "stage", "tied_to"};
    if (!json.is_object() || !json.contains("match")) {
        throw Error(ErrorKind::usage, R"(it needs a "match", as in {{"match": "q_proj.weight", "tp": 0}})");
    }
    SplitRule rule{.match = text_from(json, "match", "q_proj.weight"),
                   .divides = text_from(json, "divides", "attention heads"),
                   .gated_before = text_from(json, "gated_before", "linear_fc2.weight"),
                   .segments = segments_from(json),
                   .stage = stage_from(json),
                   .tied_to = text_from(json, "tied_to", "lm_head.weight")};
    for (const auto& [field, value] : json.items()) {
        if (std::ranges::count(fields, field) == 0) rule.cuts[field] = axis_from(value, field, fields);
    }
    return rule;
}

/// The two lists of keys in the object `field`.
template <typename Lists>
Lists key_lists_from(const Json& document, const char* field, const char* one, const char* other) {
    if (!document.contains(field)) return {};
    const Json& json = document[field];
    const auto keys = [&](const char* kind) {
        if (!json.contains(kind)) return std::vector<std::string>();
        const auto is_key = [](const Json& key) { return key.is_string() && !key.get<std::string>().empty(); };
        if (!json[kind].is_array() || !std::all_of(json[kind].begin(), json[kind].end(), is_key)) {
            throw Error(ErrorKind::usage, R"("{}" must be a list of keys, such as ["blocks"])", kind);
        }
        return json[kind].get<std::vector<std::string>>();
    };
    return in_context(fmt::format("\"{}\"", field), [&] {
        require_known_fields(json, {one, other});
        return Lists{keys(one), keys(other)};
    });
}

/// The longest stretch of `glob` that stands for itself, outside all brackets.
std::string literal_in(const std::string& glob) {
    std::string_view longest;
    const std::size_t first_bracket = glob.find_first_of("[\\");
    const std::string_view tail = first_bracket == std::string::npos || glob.find('\\') != std::string::npos
                                      ? ""
                                      : std::string_view(glob).substr(std::min(glob.rfind(']'), glob.size() - 1) + 1);
    for (const std::string_view part : {std::string_view(glob).substr(0, first_bracket), tail}) {
        for (const std::string_view starless : split(part, '*')) {
            for (const std::string_view plain : split(starless, '?')) {
                if (plain.size() > longest.size()) longest = plain;
            }
        }
    }
    return std::string(longest);
}

template <typename T>
void extend(std::vector<T>& to, const std::vector<T>& more) {
    to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

Rules Rules::parse(std::string_view json, std::string_view label) {
    const Json document = parse_json(json, label);
    Rules parsed;
    parsed.label_ = label;
    in_context(label, [&] {
        require_known_fields(document, {"version", "description", "layers", "experts", "stages", "rules"});
        require_first_version(document);
        if (!document.contains("rules") || !document["rules"].is_array()) {
            throw Error(ErrorKind::usage, R"(write it as {{"rules": [{{"match": "q_proj.weight", "tp": 0}}]}})");
        }
        parsed.layers_ = key_lists_from<Repetition>(document, "layers", "numbered", "stacked");
        parsed.experts_ = key_lists_from<Repetition>(document, "experts", "numbered", "stacked");
        parsed.ends_ = key_lists_from<PipelineEnds>(document, "stages", "first", "last");
        for (const Json& rule : document["rules"]) {
            const std::string context = fmt::format("rule {}", parsed.rules_.size() + 1);
            parsed.rules_.push_back(in_context(context, [&] { return rule_from(rule); }));
            parsed.literals_.push_back(literal_in(parsed.rules_.back().match));
        }
    });
    return parsed;
}

void Rules::append(const Rules& fallback) {
    extend(rules_, fallback.rules_);
    extend(literals_, fallback.literals_);
    extend(layers_.numbered, fallback.layers_.numbered);
    extend(layers_.stacked, fallback.layers_.stacked);
    extend(experts_.numbered, fallback.experts_.numbered);
    extend(experts_.stacked, fallback.experts_.stacked);
    extend(ends_.first, fallback.ends_.first);
    extend(ends_.last, fallback.ends_.last);
}

std::optional<Rules::Match> Rules::find(const std::string& name) const {
    const std::string dotted = "." + name;
    for (std::size_t i = 0; i < rules_.size(); ++i) {
        if (name.find(literals_[i]) == std::string::npos) continue;
        const std::string pattern = "*." + rules_[i].match;
        if (glob_matches(pattern, dotted)) return Match{&rules_[i], false};
        if (glob_matches(pattern + ".*", dotted)) return Match{&rules_[i], true};
    }
    return std::nullopt;
}

}  // namespace shardwright
