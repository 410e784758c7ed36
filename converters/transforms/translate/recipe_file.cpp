// Finds the recipe that a user names, and reads recipe files of version 1.

#include <algorithm>

#include "converters/transforms/translate/recipe.h"
#include "converters/transforms/translate/recipe_fields.h"
#include "core/base/json_fields.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/store.h"

namespace shardwright::recipes {
namespace {

/// `recipe` in the forms that follow its own name in `name`. Nothing if that is another's.
std::optional<Recipe> in_named_forms(Recipe recipe, const std::string& name) {
    if (!name.starts_with(recipe.name)) return std::nullopt;
    const auto suffixes = split(std::string_view(name).substr(recipe.name.size()), '-');
    for (std::size_t i = 0; i < suffixes.size(); ++i) {
        if (i == 0 && suffixes[i].empty()) continue;
        const auto form = std::ranges::find(recipe.forms, suffixes[i], &Form::suffix);
        if (i == 0 || form == recipe.forms.end()) return std::nullopt;
        recipe.chosen.insert(form->name);
    }
    recipe.name = name;
    return recipe;
}

std::optional<Recipe> recipe_named(const std::string& name, const Families& families) {
    for (Recipe& recipe : recipes_of(families)) {
        // Llama's rules take its biases too.
        auto found = in_named_forms(std::move(recipe), name == "megatron-llama-bias" ? "megatron-llama" : name);
        if (found) return found;
    }
    return std::nullopt;
}

std::string advice_on_names(const std::string& typed, const Families& families) {
    std::vector<std::string> names;
    for (const Recipe& recipe : recipes_of(families)) names.push_back(recipe.name);
    return "A family's is called as in megatron-qwen3-moe, and `shardwright families` lists them." +
           suggestion(typed, names);
}

/// The value of a field, which must be one of `choices`. The first is the default.
std::string choice_in(const Json& object, const char* field, const std::vector<std::string>& choices) {
    std::string text = fields::text_in(object, field, choices.front());
    if (std::ranges::count(choices, text) > 0) return text;
    throw Error(ErrorKind::usage, "\"{}\" must be one of {}, not '{}'", field, join(choices, ", "), text);
}

/// Hugging Face's side of a rule, and the operations.
Rule parts_from(const Json& json) {
    Rule rule{.native = {}, .hf = {}, .is_padded = fields::flag_in(json, "pad")};
    const std::string join = choice_in(json, "join", {"concatenate", "interleave", "stack"});
    Concatenate rows{{}, Formula(join == "interleave" ? "kv_heads" : "1")};
    for (const Json& each : fields::each_of(json, "hf")) {
        const Json part = each.is_string() ? Json::object({{"name", each}}) : each;
        require_known_fields(part, {"name", "share", "permute_rows"});
        const std::string share = choice_in(part, "share", {"one", "heads", "kv_heads"});
        if (choice_in(part, "permute_rows", {"none", "rotary"}) == "rotary") {
            if (share == "one") {
                throw Error(ErrorKind::usage, R"(rotary rows need a "share" that says how many heads they are)");
            }
            rule.operations.push_back({Rotary{Formula(share)}, rule.hf.size()});
        }
        rows.shares.emplace_back(share == "one" ? "1" : share);
        rule.hf.emplace_back(fields::text_in(part, "name"));
    }
    if (join == "stack") {
        rule.operations.push_back({Stack{rule.hf.size()}});
    } else if (rule.hf.size() > 1) {
        rule.operations.push_back({std::move(rows)});
    }
    if (fields::flag_in(json, "transpose")) rule.operations.push_back({Transpose()});
    return rule;
}

/// One for each way in which the trainer may name the tensor.
std::vector<Rule> rules_from(const Json& json) {
    require_known_fields(json, {"native", "hf", "stack", "join", "transpose", "pad"});
    const Rule parts = parts_from(json);
    const std::vector<std::string> natives = fields::texts_in(json, "native");
    if (parts.hf.empty() || natives.empty()) throw Error(ErrorKind::usage, R"(it needs a "native" and an "hf" name)");
    const std::string stack = fields::text_in(json, "stack");
    if (!stack.empty() && std::ranges::count(parts.hf.front().index_names(), stack) == 0) {
        throw Error(ErrorKind::usage, R"("stack" names {{{}}}, which is not in "hf")", stack);
    }
    std::vector<Rule> rules;
    const auto add = [&](NamePattern native) {
        Rule rule = parts;
        rule.native = {std::move(native)};
        rule.settle();
        for (Rule& earlier : rules) earlier.has_keyed_twin |= earlier.stacks_layers() && !rule.stacks_layers();
        rules.push_back(std::move(rule));
    };
    for (const std::string& text : natives) {
        if (!stack.empty()) add(NamePattern(text).without(stack));
        add(NamePattern(text));
    }
    return rules;
}

/// The file's own rules know no forms, so those that it inherits stay in the ones that it names.
Recipe extended_by(const Json& json, const Families& families) {
    const std::string name = fields::text_in(json, "extends");
    if (name.empty()) return {.name = "", .naming = "", .rules = std::make_shared<const std::vector<Rule>>()};
    std::optional<Recipe> base = recipe_named(name, families);
    if (!base) {
        throw Error(ErrorKind::usage, "it extends '{}', which is no recipe. {}", name, advice_on_names(name, families));
    }
    for (const Form& form : std::exchange(base->forms, {})) {
        const auto is_chosen = [&](std::string_view other) { return Json(base->chosen.contains(other)); };
        for (const std::optional<Formula>& reason : {form.condition, form.by_default}) {
            if (reason && reason->holds(is_chosen)) base->chosen.insert(form.name);
        }
    }
    return *base;
}

Recipe recipe_from(const Json& json, const Families& families) {
    require_known_fields(json, {"version", "name", "description", "extends", "naming", "model_type", "architecture",
                                "stores_tied_head", "drop", "rules"});
    require_first_version(json);
    Recipe recipe = extended_by(json, families);
    recipe.name = fields::text_in(json, "name");
    recipe.has_fixed_form = true;
    recipe.naming = fields::text_in(json, "naming", recipe.naming);
    if (json.contains("model_type")) {
        const std::vector<std::string> types = fields::texts_in(json, "model_type");
        recipe.model_type = types.empty() ? "" : types.front();
    }
    recipe.architecture = fields::text_in(json, "architecture", recipe.architecture);
    recipe.stores_tied_head = fields::flag_in(json, "stores_tied_head", recipe.stores_tied_head);
    std::ranges::move(fields::texts_in(json, "drop"), std::back_inserter(recipe.dropped));

    std::vector<Rule> rules;
    int number = 0;
    for (const Json& rule : fields::each_of(json, "rules")) {
        in_context(fmt::format("rule {}", ++number),
                   [&] { std::ranges::move(rules_from(rule), std::back_inserter(rules)); });
    }
    rules.insert(rules.end(), recipe.rules->begin(), recipe.rules->end());
    if (rules.empty()) {
        throw Error(ErrorKind::usage, R"(write it as {{"rules": [{{"native": "ln.w", "hf": "model.norm.weight"}}]}})");
    }
    recipe.rules = std::make_shared<const std::vector<Rule>>(std::move(rules));
    return recipe;
}

}  // namespace

Recipe Recipe::parse(std::string_view json, std::string_view label, const Families& families) {
    const Json document = parse_json(json, label);
    Recipe recipe = in_context(label, [&] { return recipe_from(document, families); });
    if (recipe.name.empty()) recipe.name = label;
    return recipe;
}

Recipe Recipe::load(const std::string& name_or_path, const Families& families) {
    if (std::optional<Recipe> named = recipe_named(name_or_path, families)) return std::move(*named);
    if (std::error_code ignored; !std::filesystem::exists(name_or_path, ignored)) {
        throw Error(ErrorKind::not_found, "'{}' is neither a file nor a recipe. {}", name_or_path,
                    advice_on_names(name_or_path, families));
    }
    return parse(open_file(name_or_path)->read_all(64 * mebibyte), name_or_path, families);
}

}  // namespace shardwright::recipes
