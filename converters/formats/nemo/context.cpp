#include "converters/formats/nemo/context.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "converters/containers/yaml.h"
#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/layout_settings.h"
#include "converters/formats/nemo/fiddle.h"
#include "converters/model/config_json.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::nemo {
namespace {

using megatron::Setting;

/// Where a model with a vision tower has its language model's config.
constexpr const char* language_section = "language_transformer_config";

std::vector<Setting> changes_for(const Checkpoint& checkpoint, const Mesh* mesh) {
    std::vector<Setting> changes = mesh != nullptr ? megatron::settings_for(checkpoint, *mesh) : std::vector<Setting>();
    for (Setting& change : changes) {
        // None follows tp, whatever a later recipe makes that.
        if (change.name == "expert_tensor_parallel_size" && mesh->size_of("etp") == mesh->size_of("tp")) {
            change = {change.name, {}};
        }
    }
    megatron::keep_biased_experts_whole(changes, checkpoint);
    return changes;
}

/// The graph has the arguments of the model's config and of the trainer's strategy, which overrules it.
void update_graph(nlohmann::ordered_json& graph, const std::vector<Setting>& changes, const Json& model_patch) {
    for (FiddleCall& call : FiddleCall::all_in(graph)) {
        const bool is_model = call.is_at("<root>.model.config");
        const bool has_layout = is_model || call.has("pipeline_model_parallel_size");
        for (const Setting& change : changes) {
            if (call.has(change.name) || (has_layout && megatron::must_be_in_config(change))) {
                call.set(change.name, change.json());
            }
        }
        const bool has_vocabulary =
            call.has("vocab_size") && (is_model || call.is_at(fmt::format("<root>.model.config.{}", language_section)));
        if (has_vocabulary && model_patch.contains("vocab_size")) call.set("vocab_size", model_patch["vocab_size"]);
        if (has_layout && model_patch.contains("pipeline_dtype") && !call.is_set("pipeline_dtype")) {
            call.set("pipeline_dtype", model_patch["pipeline_dtype"]);
        }
    }
}

}  // namespace

void read_context(Checkpoint& checkpoint) {
    megatron::take_settings_from(checkpoint, model_yaml_name, "config");
}

void update_context(Checkpoint& checkpoint, const Mesh* mesh) {
    const std::vector<Setting> changes = changes_for(checkpoint, mesh);
    const DType dtype = megatron::weights_dtype(checkpoint);
    // What a config would need that states nothing.
    Json needs = megatron::config_patch({}, changes, dtype);
    if (const SharedSource file = side_file(checkpoint, model_yaml_name);
        file && (mesh != nullptr || checkpoint.settings)) {
        const Value model = read_yaml(*file);
        const ValueRef config = model.find("config");
        Json patch = megatron::config_patch(config, changes, dtype);
        const ValueRef inner = config.find(language_section);
        if (inner) patch[language_section] = megatron::config_patch(inner, changes, dtype);
        // A config that states the vocabulary gets as many rows, with no padding.
        const ValueRef stated = (inner ? inner : config).find("vocab_size");
        const std::int64_t rows = megatron::embedding_rows(checkpoint);
        if (stated.is(ValueKind::integer) && rows > 0 && stated.as_integer() != rows) {
            (inner ? patch[language_section] : patch)["vocab_size"] = needs["vocab_size"] = rows;
        }
        if (config.is(ValueKind::dict)) {
            edit_side_file(checkpoint, model_yaml_name,
                           [&](const std::string&) { return patched_yaml(*file, {{"config", patch}}); });
        }
    }
    if (changes.empty() && needs.empty()) return;
    config_json::edit_file(checkpoint, graph_name,
                           [&](nlohmann::ordered_json& graph) { update_graph(graph, changes, needs); });
}

}  // namespace shardwright::nemo
