// Reads the section of a family's file that has a trainer's names.

#include <re2/re2.h>

#include <algorithm>
#include <mutex>

#include "converters/transforms/translate/recipe.h"
#include "converters/transforms/translate/recipe_fields.h"
#include "core/base/json_fields.h"
#include "core/base/text.h"

namespace shardwright::recipes {
namespace {

using Section = nlohmann::ordered_json;

/// Looks only at the keys, since a group holds much.
void require_keys(const Section& object, const std::vector<std::string>& known) {
    Json keys = object.is_object() ? Json::object() : Json();
    for (auto member = object.begin(); object.is_object() && member != object.end(); ++member) keys[member.key()] = 0;
    require_known_fields(keys, known);
}

const Section& object_in(const Section& object, const char* field) {
    static const Section none = Section::object();
    if (!object.contains(field)) return none;
    if (!object[field].is_object()) throw Error(ErrorKind::usage, "\"{}\" must be an object", field);
    return object[field];
}

Formula formula_from(const Section& value, std::string_view field) {
    return Formula(value.is_number() ? value.dump() : fields::text_from(value, field));
}

std::optional<Formula> formula_in(const Section& object, const char* field) {
    return object.contains(field) ? std::optional(formula_from(object[field], field)) : std::nullopt;
}

void add_formulas(NamedFormulas& formulas, const Section& object, const char* field) {
    for (const auto& [name, value] : object_in(object, field).items()) {
        formulas.insert_or_assign(name, formula_from(value, name));
    }
}

/// "mlp.{gate,up}_proj.weight" is two names.
std::vector<NamePattern> names_in(const std::string& text) {
    static const RE2 list(R"((.*)\{([^{}]*,[^{}]*)\}(.*))");
    std::string start;
    std::string choices;
    std::string end;
    if (!RE2::FullMatch(text, list, &start, &choices, &end)) return {NamePattern(text)};
    std::vector<NamePattern> names;
    for (const std::string_view choice : split(choices, ',')) {
        names.emplace_back(fmt::format("{}{}{}", start, choice, end));
    }
    return names;
}

Concatenate shares_in(const Section& operation, const char* field) {
    Concatenate join{{}, formula_in(operation, "groups").value_or(Formula("1"))};
    for (const Section& share : fields::each_of(operation, field)) join.shares.push_back(formula_from(share, field));
    return join;
}

/// `count` tensors come before it.
Operation operation_from(const Section& json, std::size_t count) {
    if (json == "transpose") return {Transpose()};
    if (json == "stack") return {Stack{count}};
    for (const char* name : {"concatenate", "split"}) {
        if (!json.contains(name)) continue;
        require_keys(json, {name, "groups"});
        const Concatenate join = shares_in(json, name);
        return json.contains("split") ? Operation{Split{join}} : Operation{join};
    }
    require_keys(json, {"concatenate", "split", "rotary", "rearrange", "add", "scale", "part", "if"});
    if (json.size() != 1 + json.count("part") + json.count("if") ||
        (json.contains("part") && !json["part"].is_number_unsigned())) {
        throw Error(ErrorKind::usage, R"({} is not one operation, with perhaps the number of a "part")", json.dump());
    }
    Operation operation{
        Affine{formula_in(json, "scale").value_or(Formula("1")), formula_in(json, "add").value_or(Formula("0"))}};
    if (const auto heads = formula_in(json, "rotary")) operation.kind = Rotary{*heads};
    if (json.contains("rearrange")) operation.kind = Rearrangement(fields::text_in(json, "rearrange"));
    if (json.contains("part")) operation.part = json["part"].get<std::size_t>();
    operation.condition = formula_in(json, "if");
    return operation;
}

/// Where a group's rules lie in the names.
struct RulePlace {
    std::string native = {};
    /// The same where the layers are stacked, if they can be.
    std::optional<std::string> stacked = std::nullopt;
    std::string hf = {};
    std::shared_ptr<const RuleGroup> group = std::make_shared<const RuleGroup>();
};

class SectionReader {
public:
    SectionReader(const Family& family, const std::string& naming)
        : section_(family.section(naming)), naming_(naming) {}

    std::vector<Rule> rules() && {
        RuleGroup all;
        add_formulas(all.sizes, section_, "sizes");
        const auto group = std::make_shared<const RuleGroup>(std::move(all));
        root_ = fields::text_in(section_, "hf_root");
        const std::string prefix = fields::text_in(section_, "prefix");
        add_rules(object_in(section_, "rules"), {.native = prefix, .group = group});
        // A trainer may have had the language model alone.
        if (section_.contains("towers") && !prefix.empty()) add_rules(object_in(section_, "rules"), {.group = group});
        root_.clear();
        add_rules(towers(), {.group = group});
        // The more particular a rule, the sooner it is tried.
        std::ranges::stable_sort(rules_, std::greater(), [](const Rule& rule) {
            return std::pair(rule.group->conditions.size(), rule.condition.has_value());
        });
        return std::move(rules_);
    }

private:
    /// They may be those of a built-in family.
    [[nodiscard]] const Section& towers() const {
        if (!section_.contains("towers") || !section_["towers"].is_string()) return object_in(section_, "towers");
        const Family* other = Families::with()->find(fields::text_in(section_, "towers"));
        if (other == nullptr) throw Error(ErrorKind::usage, R"("towers" names no built-in family)");
        return object_in(other->section(naming_), "towers");
    }

    void add_rules(const Section& rules, const RulePlace& place) {
        for (auto row = rules.begin(); row != rules.end(); ++row) {
            const std::string& key = row.key();
            in_context(fmt::format("\"{}\"", key), [&] {
                if (key.ends_with('.')) {
                    add_group(key, *row, place);
                } else {
                    add_rule(key, *row, place);
                }
            });
        }
    }

    void add_group(const std::string& key, const Section& json, const RulePlace& outer) {
        require_keys(json,
                     {"hf", "if", "stacked", "stack_axis", "period", "numbers", "sizes", "like", "copies", "rules"});
        RuleGroup group = *outer.group;
        if (auto condition = formula_in(json, "if")) group.conditions.push_back(std::move(*condition));
        add_formulas(group.sizes, json, "sizes");
        add_formulas(group.numbers, json, "numbers");
        const auto nothing = [](std::string_view) { return Json(); };
        if (const auto axis = formula_in(json, "stack_axis")) group.stack_axis = axis->size(nothing);
        if (const auto period = formula_in(json, "period")) group.period = period->size(nothing);
        RulePlace place{outer.native + key, std::nullopt, outer.hf + fields::text_in(json, "hf"),
                        std::make_shared<const RuleGroup>(std::move(group))};
        if (outer.stacked) place.stacked = *outer.stacked + key;
        if (json.contains("stacked")) place.stacked = outer.native + fields::text_in(json, "stacked");

        add_rules(object_in(json, "rules"), place);
        if (json.contains("like")) add_rules_like(fields::text_in(json, "like"), place);
        for (const auto& [name, original] : object_in(json, "copies").items()) {
            Rule copy{.native = {}, .hf = names_in(under_root(place.hf + name)), .group = place.group};
            copy.copy_of = under_root(fields::text_from(original, name));
            copy.settle();
            rules_.push_back(std::move(copy));
        }
    }

    void add_rules_like(const std::string& key, const RulePlace& place) {
        const Section& top = object_in(section_, "rules");
        if (!top.contains(key) || !key.ends_with('.') || is_repeating_) {
            throw Error(ErrorKind::usage, R"("like" must name a group in "rules" that is like no other)");
        }
        is_repeating_ = true;
        add_rules(object_in(top[key], "rules"), place);
        is_repeating_ = false;
    }

    void add_rule(std::string native, const Section& row, const RulePlace& place) {
        const Section json = row.is_string() ? Section::object({{"hf", row}}) : row;
        require_keys(json, {"hf", "ops", "if", "pad"});
        std::string hf = under_root(place.hf + fields::text_in(json, "hf"));
        Rule rule{.native = {}, .hf = {}, .condition = formula_in(json, "if"), .group = place.group};
        rule.is_padded = fields::flag_in(json, "pad");
        rule.is_open_ended = native.ends_with(".*") && hf.ends_with(".*");
        if (rule.is_open_ended) {
            native.resize(native.size() - 2);
            hf.resize(hf.size() - 2);
        }
        rule.hf = names_in(hf);
        for (const Section& operation : fields::each_of(json, "ops")) {
            rule.operations.push_back(operation_from(operation, count_after(rule.operations, rule.hf.size())));
        }
        if (rule.operations.empty() && rule.hf.size() > 1) {
            rule.operations.push_back({Concatenate{std::vector(rule.hf.size(), Formula("1"))}});
        }
        if (place.stacked) add_named(rule, *place.stacked + native, true);
        add_named(std::move(rule), place.native + native, false);
    }

    void add_named(Rule rule, const std::string& native, bool has_keyed_twin) {
        rule.native = names_in(rule.is_open_ended ? native : native + fields::text_in(section_, "suffix"));
        rule.has_keyed_twin = has_keyed_twin;
        rule.settle();
        rules_.push_back(std::move(rule));
    }

    /// A model with several towers has its language model below another root than the family that it extends.
    [[nodiscard]] std::string under_root(const std::string& name) const {
        constexpr std::string_view usual = "model.";
        return root_.empty() || !name.starts_with(usual) ? name : root_ + name.substr(usual.size());
    }

    const Section& section_;
    const std::string& naming_;
    std::string root_;
    bool is_repeating_ = false;
    std::vector<Rule> rules_;
};

Form form_from(const std::string& name, const Section& json) {
    require_keys(json, {"suffix", "signs", "setting", "if", "default"});
    return {name,
            fields::text_in(json, "suffix", name),
            fields::texts_in(json, "signs"),
            fields::text_in(json, "setting"),
            formula_in(json, "if"),
            formula_in(json, "default")};
}

Affixes affixes_in(const Section& json) {
    return {fields::text_in(json, "prefix"), fields::text_in(json, "suffix")};
}

Recipe recipe_in(const Family& family, const std::string& naming) {
    const Section& section = family.section(naming);
    require_keys(section, {"drop", "stores_tied_head", "nested", "forms", "refuse", "sizes", "prefix", "suffix", "also",
                           "hf_root", "rules", "towers"});
    std::string name = naming + "-" + family.model_type();
    std::ranges::replace(name, '_', '-');
    Recipe recipe{name,
                  naming,
                  family.model_type(),
                  fields::text_in(family.whole(), "architecture"),
                  fields::flag_in(section, "stores_tied_head"),
                  fields::texts_in(section, "drop"),
                  std::make_shared<const std::vector<Rule>>(SectionReader(family, naming).rules())};
    for (const auto& [form, json] : object_in(section, "forms").items()) recipe.forms.push_back(form_from(form, json));
    recipe.is_nested = fields::flag_in(section, "nested");
    recipe.affixes = affixes_in(section);
    for (const Section& other : fields::each_of(section, "also")) {
        require_keys(other, {"prefix", "suffix"});
        recipe.other_affixes.push_back(affixes_in(other));
    }
    add_formulas(recipe.refusals, section, "refuse");
    return recipe;
}

}  // namespace

std::optional<Recipe> Recipe::of(const Family& family, const std::string& naming) {
    if (!family.section(naming).contains("rules")) return std::nullopt;
    const auto read = [&] {
        return in_context(fmt::format("{}: \"{}\"", family.label(), naming), [&] { return recipe_in(family, naming); });
    };
    // Only the built-in families live as long as the program.
    if (Families::with()->find(family.model_type()) != &family) return read();
    static std::mutex mutex;
    static std::map<std::pair<const Family*, std::string>, Recipe> known;
    const std::scoped_lock lock(mutex);
    const std::pair key(&family, naming);
    if (!known.contains(key)) known.emplace(key, read());
    return known.at(key);
}

}  // namespace shardwright::recipes
