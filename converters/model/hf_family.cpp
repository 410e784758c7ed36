#include "converters/model/hf_family.h"

#include <algorithm>
#include <array>

#include "converters/containers/python_json.h"
#include "core/base/text.h"

namespace shardwright::recipes {
namespace {

/// A family is `like` an earlier one but for the fields that it has. A choice is written "condition?set|set", with "?"
/// alone for an optional one. A set is the name of a part or a pattern, in which braces expand as in a shell.
constexpr std::string_view families_text =
#include "converters/model/hf_families.json.inc"
    ;

constexpr auto class_endings = std::to_array<std::string_view>(
    {"ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForSequenceClassification", "ForTokenClassification",
     "ForQuestionAnswering", "ForMaskedLM", "ForPreTraining", "TextModel", "Model"});

using Families = std::map<std::string, HfFamily, std::less<>>;

std::vector<std::string> texts_of_list(ValueRef list) {
    std::vector<std::string> texts;
    for (std::size_t i = 0; list && i < list.size(); ++i) texts.emplace_back(list[i].as_string());
    return texts;
}

void add_patterns(std::vector<WeightPattern>& set, const std::string& text, ValueRef parts) {
    if (const ValueRef part = parts.find(text)) {
        for (const std::string& inner : texts_of_list(part)) add_patterns(set, inner, parts);
    } else if (const std::size_t open = text.find('{'); open != std::string::npos) {
        const std::size_t length = text.find('}') + 1 - open;
        for (const std::string_view word : split(std::string_view(text).substr(open + 1, length - 2), ',')) {
            add_patterns(set, std::string(text).replace(open, length, word), parts);
        }
    } else {
        const auto words = split(text, ' ');
        set.push_back({std::string(words.front()), {words.begin() + 1, words.end()}});
    }
}

std::vector<WeightChoice> choices_from(const std::vector<std::string>& texts, ValueRef parts) {
    std::vector<WeightChoice> choices;
    for (const std::string& text : texts) {
        WeightChoice& choice = choices.emplace_back();
        const std::size_t mark = text.find('?');
        choice.is_optional = mark == 0;
        if (mark != std::string::npos) choice.condition = text.substr(0, mark);
        for (const std::string_view set : split(std::string_view(text).substr(mark + 1), '|')) {
            add_patterns(choice.sets.emplace_back(), std::string(set), parts);
        }
    }
    return choices;
}

void read_family(HfFamily& family, ValueRef row, ValueRef parts) {
    for (const auto& [name, text] :
         {std::pair("root", &family.root), std::pair("embedding", &family.embedding),
          std::pair("layers", &family.layers), std::pair("head", &family.head),
          std::pair("classifier", &family.classifier), std::pair("only_class", &family.only_class)}) {
        if (row.find(name)) *text = row.find(name).as_string();
    }
    for (const auto& [name, choices] : {std::pair("top", &family.top), std::pair("layer", &family.layer)}) {
        if (row.find(name)) *choices = choices_from(texts_of_list(row.find(name)), parts);
    }
    family.is_open = family.is_open || row.find("is_open");
    family.is_released_fused = static_cast<bool>(row.find("is_released_fused"));
    family.copies = texts_of_list(row.find("copies"));
    if (row.find("defaults")) family.defaults = Settings(Value(row.find("defaults")), "");
    const ValueRef renames = row.find("renames");
    for (std::size_t i = 0; renames && i < renames.size(); ++i) {
        family.renames.emplace_back(renames.key(i).as_string(), renames[i].as_string());
    }
    const ValueRef experts = row.find("experts");
    for (std::size_t i = 0; experts && i < experts.size(); ++i) {
        family.experts.emplace(experts.key(i).as_string(), texts_of_list(experts[i]));
    }
    const ValueRef others = row.find("others");
    if (others) family.others.clear();
    for (std::size_t i = 0; others && i < others.size(); ++i) {
        const Settings block(Value(others[i]), "");
        family.others.push_back(
            {block.text({"at"}), block.text({"count"}), choices_from(texts_of_list(block.field({"has"})), parts)});
    }
}

Families read_families() {
    const Value table = parse_python_json(families_text, "the table of families");
    const ValueRef parts = table.find("parts");
    const ValueRef rows = table.find("families");
    Families families;
    for (std::size_t i = 0; i < rows.size(); ++i) {
        HfFamily family;
        family.top = choices_from({"embedding", "norm"}, parts);
        if (const ValueRef like = rows[i].find("like")) family = families.at(std::string(like.as_string()));
        read_family(family, rows[i], parts);
        for (const std::string& type : texts_of_list(rows[i].find("types"))) families.emplace(type, family);
    }
    return families;
}

/// "Gemma3Text" and "gemma3_text" both give "gemma3".
std::string family_word(std::string_view text) {
    std::string word = lower_case(text);
    std::erase(word, '_');
    return word.ends_with("text") ? word.substr(0, word.size() - 4) : word;
}

}  // namespace

const HfFamily* HfFamily::of_type(std::string_view model_type) {
    static const Families families = read_families();
    const auto found = families.find(model_type);
    return found == families.end() ? nullptr : &found->second;
}

const HfFamily* HfFamily::of(const Settings& config) {
    const std::string type = config.text({"model_type"});
    const HfFamily* family = of_type(type);
    const std::string name = class_of(config);
    const bool has_own_code = static_cast<bool>(config.field({"auto_map"}));
    if (family == nullptr || (name.empty() && !has_own_code)) return family;
    const auto* ending = std::ranges::find_if(class_endings, [&](std::string_view end) { return name.ends_with(end); });
    if (ending == class_endings.end() || !name.ends_with(family->only_class)) return nullptr;
    const bool is_named_alike = family_word(name.substr(0, name.size() - ending->size())) == family_word(type);
    return is_named_alike || !has_own_code ? family : nullptr;
}

Settings language_settings(const Settings& config) {
    const Settings nested = config.section({"text_config"});
    const Settings& stated = nested ? nested : config;
    const HfFamily* family = HfFamily::of_type(config.text({"model_type"}));
    if (family == nullptr) family = HfFamily::of_type(stated.text({"model_type"}));
    return family != nullptr ? family->defaults.overlaid(stated) : stated;
}

std::string class_of(const Settings& config) {
    const ValueRef classes = config.field({"architectures"});
    const bool has_one = classes.is(ValueKind::list) && classes.size() > 0 && classes[0].is(ValueKind::text);
    return has_one ? std::string(classes[0].as_string()) : "";
}

std::optional<bool> is_tied_by(const Settings& config) {
    for (const Settings& settings : {config, language_settings(config)}) {
        const ValueRef is_tied = settings.field({"tie_word_embeddings"});
        if (is_tied.is(ValueKind::boolean)) return is_tied.as_boolean();
    }
    const HfFamily* family = HfFamily::of(config);
    return family != nullptr ? std::optional(false) : std::nullopt;
}

}  // namespace shardwright::recipes
