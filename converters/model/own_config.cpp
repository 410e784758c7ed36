#include "converters/model/own_config.h"

#include <algorithm>
#include <array>
#include <map>

#include "converters/containers/python_json.h"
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
    if (!own || !given || own.text({"model_type"}) != given.text({"model_type"})) return {};
    const Statements theirs = statements_of(given);
    std::vector<std::string> names;
    for (const auto& [name, statement] : statements_of(own)) {
        const auto other = theirs.find(name);
        if (other != theirs.end() && other->second != statement) names.push_back(name);
    }
    return names;
}

}  // namespace

bool keeps_own_config(Checkpoint& checkpoint, const ByteSource& given) {
    std::vector<std::string> names;
    Settings own;
    try {
        own = Settings::of_hf(checkpoint);
        names = contradictions_of(own, Settings(read_python_json(given), given.label()));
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
