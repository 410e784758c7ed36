#include "converters/transforms/translate/recipe.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/json_fields.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/store.h"

namespace shardwright::recipes {
namespace {

/// A recipe comes after the one that it extends, and after those that take a subset of its tensors.
constexpr auto built_in_texts = std::to_array<std::string_view>({
#include "converters/transforms/translate/families/megatron-llama.json.inc"
    ,
#include "converters/transforms/translate/families/megatron-qwen2.json.inc"
    ,
#include "converters/transforms/translate/families/megatron-llama-bias.json.inc"
    ,
#include "converters/transforms/translate/families/megatron-qwen3.json.inc"
    ,
#include "converters/transforms/translate/families/megatron-mixtral.json.inc"
    ,
#include "converters/transforms/translate/families/megatron-mixtral-te.json.inc"
    ,
#include "converters/transforms/translate/families/megatron-qwen3-moe.json.inc"
    ,
#include "converters/transforms/translate/families/megatron-qwen3-moe-te.json.inc"
    ,
#include "converters/transforms/translate/families/torchtitan-llama.json.inc"
    ,
#include "converters/transforms/translate/families/torchtitan-llama-0.3.json.inc"
    ,
#include "converters/transforms/translate/families/torchtitan-llama-0.2.json.inc"
});

std::vector<std::string> names_of(std::span<const Recipe> recipes) {
    std::vector<std::string> names;
    for (const Recipe& recipe : recipes) names.push_back(recipe.name);
    return names;
}

/// A field that may be one value or a list of them.
std::vector<Json> each_of(const Json& object, const char* field) {
    if (!object.contains(field)) return {};
    return object[field].is_array() ? object[field].get<std::vector<Json>>() : std::vector<Json>(1, object[field]);
}

std::string text_from(const Json& value, const char* field) {
    if (!value.is_string()) throw Error(ErrorKind::usage, "\"{}\" must be text, not {}", field, dump_json(value));
    return value.get<std::string>();
}

std::string text_in(const Json& object, const char* field, const std::string& if_absent) {
    return object.contains(field) ? text_from(object[field], field) : if_absent;
}

std::vector<std::string> texts_in(const Json& object, const char* field) {
    std::vector<std::string> texts;
    for (const Json& value : each_of(object, field)) texts.push_back(text_from(value, field));
    return texts;
}

bool flag_in(const Json& object, const char* field, bool if_absent = false) {
    if (!object.contains(field)) return if_absent;
    if (!object[field].is_boolean()) throw Error(ErrorKind::usage, "\"{}\" must be true or false", field);
    return object[field].get<bool>();
}

/// The place of a field's value in `choices`, the first of which is the default.
std::size_t choice_in(const Json& object, const char* field, const std::vector<std::string>& choices) {
    const std::string text = text_in(object, field, choices.front());
    const auto found = std::ranges::find(choices, text);
    if (found != choices.end()) return found - choices.begin();
    throw Error(ErrorKind::usage, "\"{}\" must be one of {}, not '{}'", field, join(choices, ", "), text);
}

RulePart part_from(const Json& part) {
    if (part.is_string()) return {NamePattern(part.get<std::string>())};
    require_known_fields(part, {"name", "share", "permute_rows"});
    RulePart parsed{NamePattern(text_in(part, "name", "")),
                    static_cast<HeadShare>(choice_in(part, "share", {"one", "heads", "kv_heads"})),
                    choice_in(part, "permute_rows", {"none", "rotary"}) == 1};
    if (parsed.is_rotary && parsed.share == HeadShare::one) {
        throw Error(ErrorKind::usage, R"(rotary rows need a "share" that says how many heads they are)");
    }
    return parsed;
}

NativeName native_name(const NamePattern& pattern, const std::vector<std::string>& indices) {
    NativeName name{pattern, indices};
    for (const std::string& own : pattern.index_names()) {
        if (std::erase(name.stacked, own) == 1) continue;
        throw Error(ErrorKind::usage, R"({{{}}} must be in "native" at most once, and in "hf" once)", own);
    }
    return name;
}

Rule rule_from(const Json& json) {
    require_known_fields(json, {"native", "hf", "stack", "join", "transpose", "pad"});
    Rule rule{{},
              {},
              static_cast<Join>(choice_in(json, "join", {"concatenate", "interleave", "stack"})),
              flag_in(json, "transpose"),
              flag_in(json, "pad")};
    for (const Json& part : each_of(json, "hf")) rule.parts.push_back(part_from(part));
    const std::vector<std::string> natives = texts_in(json, "native");
    if (rule.parts.empty() || natives.empty()) throw Error(ErrorKind::usage, R"(it needs a "native" and an "hf" name)");
    if (rule.is_padded && rule.parts.size() > 1) throw Error(ErrorKind::usage, R"("pad" takes one "hf" name)");

    const std::vector<std::string> indices = rule.parts.front().name.index_names();
    for (const RulePart& part : rule.parts) {
        if (part.name.index_names() == indices) continue;
        throw Error(ErrorKind::usage, R"(all names in "hf" must have the same keys in braces)");
    }
    for (const std::string& index : indices) {
        if (std::ranges::count(indices, index) == 1) continue;
        throw Error(ErrorKind::usage, R"({{{}}} must be in "hf" only once)", index);
    }
    const std::string stack = text_in(json, "stack", "");
    if (!stack.empty() && std::ranges::count(indices, stack) == 0) {
        throw Error(ErrorKind::usage, R"("stack" names {{{}}}, which is not in "hf")", stack);
    }
    for (const std::string& text : natives) {
        const NamePattern pattern(text);
        if (!stack.empty()) rule.native.push_back(native_name(pattern.without(stack), indices));
        rule.native.push_back(native_name(pattern, indices));
    }
    return rule;
}

Recipe recipe_from(const Json& json, std::span<const Recipe> known) {
    require_known_fields(json, {"version", "name", "description", "extends", "naming", "model_type", "architecture",
                                "stores_tied_head", "drop", "rules"});
    require_first_version(json);
    Recipe base;
    if (const std::string extended = text_in(json, "extends", ""); !extended.empty()) {
        const auto found = std::ranges::find(known, extended, &Recipe::name);
        if (found == known.end()) {
            throw Error(ErrorKind::usage, "it extends '{}', but the built-in recipes are {}", extended,
                        join(names_of(known), ", "));
        }
        base = *found;
    }
    Recipe recipe{text_in(json, "name", ""),
                  text_in(json, "naming", base.naming),
                  json.contains("model_type") ? texts_in(json, "model_type") : base.model_types,
                  text_in(json, "architecture", base.architecture),
                  flag_in(json, "stores_tied_head", base.stores_tied_head),
                  texts_in(json, "drop"),
                  {}};
    for (const Json& rule : each_of(json, "rules")) {
        const std::string context = fmt::format("rule {}", recipe.rules.size() + 1);
        recipe.rules.push_back(in_context(context, [&] { return rule_from(rule); }));
    }
    recipe.rules.insert(recipe.rules.end(), base.rules.begin(), base.rules.end());
    recipe.dropped.insert(recipe.dropped.end(), base.dropped.begin(), base.dropped.end());
    if (recipe.rules.empty()) {
        throw Error(ErrorKind::usage, R"(write it as {{"rules": [{{"native": "ln.w", "hf": "model.norm.weight"}}]}})");
    }
    return recipe;
}

}  // namespace

Recipe Recipe::parse(std::string_view json, std::string_view label) {
    const Json document = parse_json(json, label);
    Recipe recipe = in_context(label, [&] { return recipe_from(document, built_in_recipes()); });
    if (recipe.name.empty()) recipe.name = label;
    return recipe;
}

Recipe Recipe::load(const std::string& name_or_path) {
    const std::vector<Recipe>& known = built_in_recipes();
    if (const auto found = std::ranges::find(known, name_or_path, &Recipe::name); found != known.end()) return *found;
    if (std::error_code ignored; !std::filesystem::exists(name_or_path, ignored)) {
        throw Error(ErrorKind::not_found, "'{}' is neither a file nor a built-in recipe ({}).{}", name_or_path,
                    join(names_of(known), ", "), suggestion(name_or_path, names_of(known)));
    }
    return parse(open_file(name_or_path)->read_all(64 * mebibyte), name_or_path);
}

const std::vector<Recipe>& built_in_recipes() {
    static const std::vector<Recipe> recipes = [] {
        std::vector<Recipe> parsed;
        parsed.reserve(built_in_texts.size());
        for (const std::string_view text : built_in_texts) {
            parsed.push_back(recipe_from(parse_json(text, "a built-in recipe"), parsed));
        }
        return parsed;
    }();
    return recipes;
}

}  // namespace shardwright::recipes
