#include "converters/model/settings.h"

#include <algorithm>
#include <cmath>

#include "converters/containers/python_json.h"
#include "converters/containers/yaml.h"
#include "core/base/error.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::recipes {

Settings Settings::of_trainer(const Checkpoint& checkpoint) {
    if (Settings args(checkpoint.settings, "the settings of " + checkpoint.label); args) return args;
    for (const auto& [name, section] : {std::pair("context/model.yaml", "config"),
                                        std::pair("run_config.yaml", "model"), std::pair("model_config.yaml", "")}) {
        const SharedSource file = side_file(checkpoint, name);
        if (!file) continue;
        const Settings whole(read_yaml(*file), file->label());
        Settings model = *section == '\0' ? whole : whole.model_section(section);
        if (model.mentions("num_attention_heads")) return model;
    }
    return {};
}

std::vector<std::string> Settings::names() const {
    std::vector<std::string> found;
    for (std::size_t i = 0; *this && i < fields().size(); ++i) {
        if (fields().key(i).is(ValueKind::text)) found.emplace_back(fields().key(i).as_string());
    }
    return found;
}

Settings Settings::overlaid(const Settings& other) const {
    if (!*this || !other) return other ? other : *this;
    ValueBuilder builder;
    std::vector<ValueBuilder::Member> members;
    for (const std::string& name : other.names()) members.emplace_back(name, builder.copy(other.fields().find(name)));
    const ValueBuilder::Id both = builder.edited(fields_, members);
    return {std::move(builder).finish(both), other.label_};
}

Settings Settings::model_section(std::string_view name) const {
    const Settings model = section({name});
    const Settings language = model.section({"language_transformer_config"});
    if (!language) return model.overlaid(model.section({"transformer"}));
    // NeMo's config for a model with a tower tells the language model only its layout.
    ValueBuilder builder;
    std::vector<ValueBuilder::Member> sizes;
    for (const char* size : {"tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size"}) {
        if (const ValueRef value = model.field({size})) sizes.emplace_back(size, builder.copy(value));
    }
    const ValueBuilder::Id both = builder.edited(language.fields_, sizes);
    return {std::move(builder).finish(both), label_};
}

ValueRef Settings::field(Names names) const {
    for (const std::string_view name : names) {
        if (const ValueRef value = fields_.plain().find(name); is_given(value)) return value.plain();
    }
    return {};
}

ValueRef Settings::field_of_kind(Names names, std::initializer_list<ValueKind> kinds, const char* wanted) const {
    const ValueRef value = field(names);
    if (!value || std::ranges::count(kinds, value.kind()) > 0) return value;
    const auto name = std::ranges::find_if(names, [&](std::string_view one) { return field({one}) == value; });
    throw Error(ErrorKind::damaged, "{}: {} must be {}, not {}", label_, *name, wanted, describe(value));
}

std::optional<std::int64_t> Settings::size(Names names) const {
    constexpr std::int64_t largest = std::int64_t{1} << 31;
    const std::optional<double> value = number(names);
    if (!value || *value < 1) return std::nullopt;
    if (*value < largest && static_cast<double>(static_cast<std::int64_t>(*value)) == *value) {
        return static_cast<std::int64_t>(*value);
    }
    throw Error(ErrorKind::damaged, "{}: {} cannot be {}", label_, *names.begin(), *value);
}

std::optional<double> Settings::number(Names names) const {
    const ValueRef value = field_of_kind(names, {ValueKind::integer, ValueKind::real}, "a number");
    if (!value) return std::nullopt;
    if (value.is(ValueKind::integer)) return static_cast<double>(value.as_integer());
    if (std::isfinite(value.as_real())) return value.as_real();
    throw Error(ErrorKind::damaged, "{}: {} cannot be {}", label_, *names.begin(), value.as_real());
}

std::optional<bool> Settings::flag(Names names) const {
    const ValueRef value = field_of_kind(names, {ValueKind::boolean}, "true or false");
    return value ? std::optional(value.as_boolean()) : std::nullopt;
}

std::string Settings::text(Names names) const {
    const ValueRef value = field_of_kind(names, {ValueKind::text}, "text");
    return value ? std::string(value.as_string()) : "";
}

}  // namespace shardwright::recipes
