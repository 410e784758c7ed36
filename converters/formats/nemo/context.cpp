#include "converters/formats/nemo/context.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/settings.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::nemo {
namespace {

using megatron::Setting;

constexpr const char* model_name = "context/model.yaml";
constexpr const char* graph_name = "context/io.json";
constexpr const char* expert_tp_name = "expert_tensor_parallel_size";

/// A config that leaves a size at its default need not list it.
std::string with_missing_sizes(std::string yaml, const std::vector<Setting>& changes) {
    static const RE2 size_of_config(
        R"((tensor|pipeline|virtual_pipeline|expert)_model_parallel_size|)"
        R"((context|expert_tensor)_parallel_size|pipeline_model_parallel_layout|num_layers_in_.*)");
    static const RE2 layer_count(R"((?m)^( +)num_layers:.*?(\r?)$)");
    for (const Setting& change : changes) {
        const bool has_default_of_one = change.name.ends_with("_size") && change.name != expert_tp_name;
        if (change.literal() == "null" || (change.literal() == "1" && has_default_of_one)) continue;
        if (!RE2::FullMatch(change.name, size_of_config) || yaml.find(" " + change.name + ":") != std::string::npos) {
            continue;
        }
        RE2::Replace(&yaml, layer_count, fmt::format("\\0\n\\1{}: {}\\2", change.name, change.literal()));
    }
    return yaml;
}

/// Fiddle's graph has an item for each argument that was given, to the model and to the trainer's strategy alike.
std::string update_graph(std::string json, const std::vector<Setting>& changes) {
    for (const Setting& change : changes) {
        const RE2 leaf(
            fmt::format(R"re((name='{}'\)",\s*\{{\s*"type":\s*"leaf",\s*"value":\s*)(\d+|null|true|false|"[^"\\]*"))re",
                        change.name));
        RE2::GlobalReplace(&json, leaf, "\\1" + change.literal());
    }
    return json;
}

/// A model cannot be built with a pipeline until it is told the dtype that the stages send each other.
void give_pipeline_a_dtype(Checkpoint& checkpoint) {
    const auto weight = std::ranges::find_if(checkpoint.tensors, [](const Tensor& tensor) {
        return role_of(tensor) == Role::model && tensor.name.ends_with("linear_proj.weight");
    });
    if (weight == checkpoint.tensors.end()) return;
    const std::string_view dtype = name_of(weight->dtype);
    edit_side_file(checkpoint, model_name, [&](std::string yaml) {
        static const RE2 unset(R"((?m)^( +)pipeline_dtype: null(\r?)$)");
        RE2::GlobalReplace(
            &yaml, unset,
            fmt::format("\\1pipeline_dtype:\\2\n\\1  _call_: false\\2\n\\1  _target_: torch.{}\\2", dtype));
        return yaml;
    });
    edit_side_file(checkpoint, graph_name, [&](std::string json) {
        static const RE2 unset(R"re((name='pipeline_dtype'\)",\s*\{\s*"type":\s*)"leaf",\s*"value":\s*null)re");
        RE2::GlobalReplace(&json, unset, fmt::format(R"(\1"pyref", "module": "torch", "name": "{}")", dtype));
        return json;
    });
}

}  // namespace

void read_context(Checkpoint& checkpoint) {
    megatron::take_settings_from(checkpoint, model_name, "config");
}

void update_context(Checkpoint& checkpoint, const Mesh& mesh) {
    std::vector<Setting> changes = megatron::settings_for(mesh, megatron::layers_of(checkpoint));
    for (Setting& change : changes) {
        // None follows tp, whatever a later recipe makes that.
        if (change.name == expert_tp_name && mesh.size_of("etp") == mesh.size_of("tp")) change.value = {};
    }
    edit_side_file(checkpoint, model_name, [&](const std::string& yaml) {
        return with_missing_sizes(megatron::update_yaml(yaml, changes), changes);
    });
    edit_side_file(checkpoint, graph_name, [&](std::string json) { return update_graph(std::move(json), changes); });
    if (mesh.size_of("pp") > 1) give_pipeline_a_dtype(checkpoint);
}

}  // namespace shardwright::nemo
