#include "core/layout/rules.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/tensor/box.h"

namespace shardwright {
namespace {

constexpr std::string_view llama_rules =
#include "core/layout/rules/llama.json.inc"
    ;

void reject_unknown_fields(const Json& object, const std::vector<std::string>& known) {
    if (!object.is_object()) throw Error(ErrorKind::usage, "expected an object with the fields {}", join(known, ", "));
    for (const auto& [field, value] : object.items()) {
        if (std::ranges::find(known, field) != known.end()) continue;
        throw Error(ErrorKind::usage, "unknown field '{}'; the fields are {}.{}", field, join(known, ", "),
                    suggestion(field, known));
    }
}

std::optional<int> axis_from(const Json& rule, const char* field, std::optional<int> if_absent) {
    if (!rule.contains(field)) return if_absent;
    const Json& axis = rule[field];
    if (axis.is_null()) return std::nullopt;
    const double number = axis.is_number() ? axis.get<double>() : 0.5;
    if (std::trunc(number) != number || std::abs(number) > max_axes) {
        throw Error(ErrorKind::usage, "\"{}\" must be the number of an axis, or null to keep the tensor whole", field);
    }
    return static_cast<int>(number);
}

SplitRule rule_from(const Json& rule) {
    reject_unknown_fields(rule, {"match", "tp", "fsdp"});
    if (!rule.contains("match") || !rule["match"].is_string() || rule["match"].get<std::string>().empty()) {
        throw Error(ErrorKind::usage, R"("match" must be a pattern such as "q_proj.weight")");
    }
    return {rule["match"].get<std::string>(), axis_from(rule, "tp", std::nullopt), axis_from(rule, "fsdp", 0)};
}

}  // namespace

Rules Rules::built_in() {
    return parse(llama_rules, "the built-in rules");
}

Rules Rules::parse(std::string_view json, std::string_view label) {
    const Json document = parse_json(json, label);
    Rules parsed;
    in_context(label, [&] {
        reject_unknown_fields(document, {"version", "description", "rules"});
        if (document.contains("version") && document["version"] != 1) {
            throw Error(ErrorKind::unsupported, "its \"version\" is {}, and this program reads only the number 1",
                        dump_json(document["version"]));
        }
        if (!document.contains("rules") || !document["rules"].is_array()) {
            throw Error(ErrorKind::usage, R"(write it as {{"rules": [{{"match": "q_proj.weight", "tp": 0}}]}})");
        }
        for (const Json& rule : document["rules"]) {
            const std::string context = fmt::format("rule {}", parsed.rules_.size() + 1);
            parsed.rules_.push_back(in_context(context, [&] { return rule_from(rule); }));
        }
    });
    return parsed;
}

void Rules::append(const Rules& fallback) {
    rules_.insert(rules_.end(), fallback.rules_.begin(), fallback.rules_.end());
}

std::optional<Rules::Match> Rules::find(const std::string& name) const {
    const std::string dotted = "." + name;
    for (const SplitRule& rule : rules_) {
        const std::string pattern = "*." + rule.match;
        if (glob_matches(pattern, dotted)) return Match{&rule, false};
        if (glob_matches(pattern + ".*", dotted)) return Match{&rule, true};
    }
    return std::nullopt;
}

}  // namespace shardwright
