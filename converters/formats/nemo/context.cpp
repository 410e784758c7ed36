#include "converters/formats/nemo/context.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/containers/yaml.h"
#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/settings.h"
#include "core/base/error.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::nemo {
namespace {

using megatron::Setting;

constexpr const char* model_name = "context/model.yaml";
constexpr const char* graph_name = "context/io.json";
constexpr const char* expert_tp_name = "expert_tensor_parallel_size";

Value args_from(ValueRef config) {
    ValueBuilder builder;
    std::vector<ValueBuilder::Member> members;
    for (std::size_t i = 0; i < config.size(); ++i) {
        const bool is_plain = !config[i].is(ValueKind::dict) && config.key(i).is(ValueKind::text);
        if (is_plain && !config.key(i).as_string().starts_with('_')) {
            members.emplace_back(config.key(i).as_string(), builder.copy(config[i]));
        }
    }
    const auto add = [&](const char* name, ValueBuilder::Id value) {
        if (!config.find(name)) members.emplace_back(name, value);
    };
    for (const auto& [own, args] : {std::pair("num_moe_experts", "num_experts"),
                                    {"seq_length", "max_position_embeddings"},
                                    {"num_layers_in_first_pipeline_stage", "decoder_first_pipeline_num_layers"},
                                    {"num_layers_in_last_pipeline_stage", "decoder_last_pipeline_num_layers"}}) {
        if (config.find(own)) add(args, builder.copy(config.find(own)));
    }
    add("group_query_attention", ValueBuilder::boolean(megatron::size_in(config, "num_query_groups").has_value()));
    const bool has_gelu = describe(config.find("activation_func"), 200).find("gelu") != std::string::npos;
    add("swiglu", ValueBuilder::boolean(megatron::flag_in(config, "gated_linear_unit").value_or(false) && !has_gelu));
    if (const auto is_tied = megatron::flag_in(config, "share_embeddings_and_output_weights")) {
        add("untie_embeddings_and_output_weights", ValueBuilder::boolean(!*is_tied));
    }
    if (config.find("tensor_model_parallel_size")) add("pipeline_model_parallel_size", builder.integer(1));
    const ValueBuilder::Id args = builder.name_space(members);
    return std::move(builder).finish(args);
}

/// A config that leaves a size at its default need not list it.
std::string with_missing_sizes(std::string yaml, const std::vector<Setting>& changes) {
    static const RE2 size_of_config(
        R"((tensor|pipeline|virtual_pipeline|expert)_model_parallel_size|)"
        R"((context|expert_tensor)_parallel_size|pipeline_model_parallel_layout|num_layers_in_.*)");
    static const RE2 layer_count(R"((?m)^( +)num_layers:.*$)");
    for (const Setting& change : changes) {
        const bool has_default_of_one = change.name.ends_with("_size") && change.name != expert_tp_name;
        if (change.literal() == "null" || (change.literal() == "1" && has_default_of_one)) continue;
        if (!RE2::FullMatch(change.name, size_of_config) || yaml.find(" " + change.name + ":") != std::string::npos)
            continue;
        RE2::Replace(&yaml, layer_count, fmt::format("\\0\n\\1{}: {}", change.name, change.literal()));
    }
    return yaml;
}

/// Fiddle's graph has an item for each argument that was given, to the model and to the trainer's strategy alike.
std::string restate_graph(std::string json, const std::vector<Setting>& changes) {
    for (const Setting& change : changes) {
        const RE2 leaf(
            fmt::format(R"re((name='{}'\)",\s*\{{\s*"type":\s*"leaf",\s*"value":\s*)(\d+|null|true|false|"[^"\\]*"))re",
                        change.name));
        RE2::GlobalReplace(&json, leaf, "\\1" + change.literal());
    }
    return json;
}

}  // namespace

void read_context(Checkpoint& checkpoint) {
    const auto file = std::ranges::find(checkpoint.side_files, model_name, &ByteSource::name);
    if (checkpoint.settings || file == checkpoint.side_files.end()) return;
    try {
        const Value model = read_yaml(**file);
        if (!megatron::size_in(model.find("config"), "num_layers")) return;
        checkpoint.settings = args_from(model.find("config"));
    } catch (const Error& error) {
        checkpoint.notices.push_back(
            fmt::format("The model's sizes are not known, which changes no value. {}", error.what()));
        return;
    }
    checkpoint.mesh = megatron::mesh_of(checkpoint.settings);
}

void restate_context(Checkpoint& checkpoint, const Mesh& mesh) {
    std::vector<Setting> changes = megatron::settings_for(mesh, megatron::layers_of(checkpoint));
    for (Setting& change : changes) {
        // None follows tp, whatever a later recipe makes that.
        if (change.name == expert_tp_name && mesh.size_of("etp") == mesh.size_of("tp")) change.value = {};
    }
    megatron::edit_side_file(checkpoint, model_name, [&](const std::string& yaml) {
        return with_missing_sizes(megatron::restate_yaml(yaml, changes), changes);
    });
    megatron::edit_side_file(checkpoint, graph_name,
                             [&](std::string json) { return restate_graph(std::move(json), changes); });
}

}  // namespace shardwright::nemo
