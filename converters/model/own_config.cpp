#include "converters/model/own_config.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <map>

#include "converters/containers/python_json.h"
#include "converters/model/config_json.h"
#include "converters/model/hf_family.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::recipes {
namespace {

using Statements = std::map<std::string, std::string>;

constexpr auto computing_settings = std::to_array<const char*>(
    {"*rope*", "*rotary*", "*_eps", "*_epsilon", "hidden_act*", "activation_function", "*sliding_window*",
     "layer_types", "*softcapping", "*multiplier", "*scaling*", "query_pre_attn_scalar", "num_experts_per_tok",
     "norm_topk_prob", "max_position_embeddings", "id2label", "num_hidden_layers", "intermediate_size"});

/// Such that 10000 and 10000.0 are alike.
std::string statement_of(ValueRef value) {
    if (value.is(ValueKind::real)) return fmt::format("{}", value.as_real());
    return value.is(ValueKind::integer) ? fmt::format("{}", static_cast<double>(value.as_integer()))
                                        : describe(value, 4096);
}

/// What `config` says about the computation, with RoPE spelled one way.
Statements statements_of(const Settings& config) {
    const Settings language = language_settings(config);
    Statements statements;
    for (const std::string& name : language.names()) {
        const auto takes = [&](const char* glob) { return glob_matches(glob, name); };
        if (std::ranges::any_of(computing_settings, takes)) statements[name] = statement_of(language.field({name}));
    }
    // FSDP puts its own name before that of the class.
    const std::string model_class = class_of(config);
    if (const std::size_t task = model_class.rfind("For"); task != std::string::npos) {
        statements["architectures"] = model_class.substr(task);
    }
    const Settings rope = language.section({"rope_scaling", "rope_parameters"});
    // With one RoPE for each kind of layer, only two in the same spelling can be compared.
    if (rope.mentions("full_attention")) return statements;
    statements.erase("rope_parameters");
    statements.erase("rope_scaling");
    const std::string kind = rope.text({"rope_type", "type"});
    statements["rope_type"] = kind.empty() || kind == "mrope" ? "default" : kind;
    for (const std::string& name : rope.names()) {
        if (name != "type" && name != "rope_type") statements[name] = statement_of(rope.field({name}));
    }
    return statements;
}

std::vector<std::string> contradictions_of(const Settings& own, const Settings& given) {
    if (!own || !given) return {};
    const Statements theirs = statements_of(given);
    std::vector<std::string> names;
    for (const auto& [name, statement] : statements_of(own)) {
        const auto other = theirs.find(name);
        if (other != theirs.end() && other->second != statement) names.push_back(name);
    }
    return names;
}

void copy_computing_settings(const nlohmann::ordered_json& from, nlohmann::ordered_json& to) {
    // transformers 4 passes over the spelling of transformers 5 without a word.
    const bool is_rope_alike = from.contains("rope_parameters") == to.contains("rope_parameters");
    for (const auto& member : from.items()) {
        const std::string& name = member.key();
        const auto takes = [&](const char* glob) { return glob_matches(glob, name); };
        const bool is_of_shapes = name == "id2label" || name == "num_hidden_layers" || name == "intermediate_size";
        if (is_of_shapes || std::ranges::none_of(computing_settings, takes)) continue;
        if (!is_rope_alike && name.starts_with("rope_")) continue;
        if (to.contains(name) ? to[name] != member.value() : !member.value().is_null()) to[name] = member.value();
    }
}

}  // namespace

bool follow_settings(Checkpoint& model, const Checkpoint& trained) {
    if (!Settings::of_hf(trained) || !Settings::of_hf(model) || Settings::of_trainer(model)) return false;
    Checkpoint holder;
    holder.side_files = trained.side_files;
    nlohmann::ordered_json own;
    config_json::edit_file(holder, "config.json", [&](nlohmann::ordered_json& config) { own = config; });
    const auto language_of = [](nlohmann::ordered_json& config) {
        return config.contains("text_config") && config["text_config"].is_object() ? &config["text_config"] : &config;
    };
    return config_json::edit_file(model, "config.json", [&](nlohmann::ordered_json& config) {
        copy_computing_settings(*language_of(own), *language_of(config));
    });
}

std::vector<std::string> differing_settings(const Checkpoint& model, const Checkpoint& trained) {
    const Settings own = Settings::of_hf(trained);
    if (!own) return {};
    std::vector<std::string> names = contradictions_of(own, Settings::of_hf(model));
    std::erase_if(names, [](const std::string& name) { return name == "architectures" || name == "id2label"; });
    return names;
}

bool keeps_own_config(Checkpoint& checkpoint, const ByteSource& given) {
    std::vector<std::string> names;
    Settings own;
    try {
        own = Settings::of_hf(checkpoint);
        const Settings other(read_python_json(given), given.label());
        if (own && other && own.text({"model_type"}) == other.text({"model_type"})) {
            names = contradictions_of(own, other);
        }
    } catch (const Error& error) {
        // A given config is also the way to replace one that cannot be read.
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
    }
    if (names.empty()) return false;
    checkpoint.notices.push_back(
        warning("own-config-kept", "{} is kept, since it was saved with the weights, and {} differs from it in {}.",
                own.label(), given.label(), quote_some(names))
            .with({"hf-assets", given.label(), "Take the given config all the same"}));
    return true;
}

}  // namespace shardwright::recipes
