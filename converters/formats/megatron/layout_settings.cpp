#include "converters/formats/megatron/layout_settings.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>

#include "converters/containers/python_json.h"
#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/common_state.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::megatron {
namespace {

Setting size(std::string name, std::int64_t value, std::int64_t if_absent) {
    return {std::move(name), value, value != if_absent};
}

/// None for 0.
Setting optional_size(std::string name, std::int64_t value) {
    return value == 0 ? Setting{std::move(name), {}} : Setting{std::move(name), value, true};
}

bool follows(const Mesh& mesh, const std::vector<std::string>& order) {
    const auto place = [&](const std::string& name) { return std::ranges::find(order, name); };
    return std::ranges::is_sorted(order_of(mesh.axes()), {}, place) &&
           std::ranges::is_sorted(order_of(mesh.experts().axes()), {}, place);
}

bool has_default_order(const Mesh& mesh) {
    return follows(mesh, {usual_order.begin(), usual_order.end()});
}

/// "Et*3|t*4|t*3mL", where each "m" is a layer of multi-token prediction.
std::string drawing_of(const std::vector<int>& parts, int prediction_layers) {
    std::vector<std::string> drawn;
    drawn.reserve(parts.size());
    for (const int layers : parts) drawn.push_back(layers == 0 ? "" : fmt::format("t*{}", layers));
    return fmt::format("E{}{}L", join(drawn, "|"), std::string(prediction_layers, 'm'));
}

/// A HybridModel's pattern with a "|" between the parts of the pipeline: "M*|M-/MM".
std::string divided(std::string pattern, const Mesh& mesh) {
    std::erase(pattern, '|');
    std::size_t end = std::min(pattern.find('/'), pattern.size());
    const std::vector<int> parts = mesh.layers_per_part(static_cast<std::int64_t>(end));
    for (std::size_t part = parts.size() - 1; part > 0; --part) pattern.insert(end -= parts[part], "|");
    return pattern;
}

void add_pipeline(std::vector<Setting>& settings, const Checkpoint& checkpoint, const Mesh& mesh) {
    const ValueRef pattern = checkpoint.settings.plain().find("hybrid_layer_pattern");
    const bool is_hybrid = pattern.is(ValueKind::text);
    if (is_hybrid) settings.push_back({"hybrid_layer_pattern", divided(std::string(pattern.as_string()), mesh)});
    const std::vector<int> uneven = is_hybrid ? std::vector<int>() : mesh.uneven_layers();
    const int chunks = mesh.size_of("vpp");
    // Every release with uneven stages can give the two ends other counts. Only newer ones take a drawing.
    const bool differs_at_ends =
        chunks == 1 && uneven.size() > 1 && std::ranges::count(uneven, 0) == 0 &&
        std::all_of(uneven.begin() + 1, uneven.end() - 1, [&](int n) { return n == uneven[1]; });
    const int first = differs_at_ends ? uneven.front() : 0;
    const int last = differs_at_ends ? uneven.back() : 0;
    Setting drawing{"pipeline_model_parallel_layout", {}, uneven.size() > 1 && !differs_at_ends};
    if (drawing.is_needed) {
        drawing.value = drawing_of(uneven, size_in(checkpoint.settings, "mtp_num_layers").value_or(0));
    }
    const bool counts_chunks = chunks > 1 && !drawing.is_needed && !is_hybrid;
    const std::int64_t in_a_chunk = counts_chunks ? layers_of(checkpoint) / mesh.size_of("pp") / chunks : 0;
    settings.insert(settings.end(), {optional_size("virtual_pipeline_model_parallel_size", chunks > 1 ? chunks : 0),
                                     optional_size("num_layers_per_virtual_pipeline_stage", in_a_chunk),
                                     {"num_virtual_stages_per_pipeline_rank", {}},
                                     optional_size("decoder_first_pipeline_num_layers", first),
                                     optional_size("decoder_last_pipeline_num_layers", last),
                                     {"num_layers_in_first_pipeline_stage", optional_size("", first).value},
                                     {"num_layers_in_last_pipeline_stage", optional_size("", last).value},
                                     drawing,
                                     {"account_for_embedding_in_pipeline_split", false},
                                     {"account_for_loss_in_pipeline_split", false}});
}

/// Megatron refuses each of these optimisations in some layouts. None changes what the model computes.
void add_dependents(std::vector<Setting>& settings, ValueRef saved, const Mesh& mesh) {
    const auto turn_off_if = [&](bool is_refused, std::initializer_list<const char*> names) {
        for (const char* name : names) {
            if (is_refused && flag_in(saved, name) == true) settings.push_back({name, false});
        }
    };
    const auto is_cut = [&](std::string_view axis) { return mesh.size_of(axis) > 1; };
    // Experts cannot be trained with tensor parallelism unless the sequence is cut too.
    const bool cuts_sequence = is_cut("tp") && size_in(saved, "num_experts");
    if (cuts_sequence || !is_cut("tp")) settings.push_back({"sequence_parallel", cuts_sequence});
    turn_off_if(cuts_sequence || !is_cut("tp"), {"distribute_saved_activations"});
    turn_off_if(!is_cut("tp"), {"tp_comm_overlap"});
    turn_off_if(!is_cut("pp"), {"defer_embedding_wgrad_compute"});
    turn_off_if(is_cut("pp"), {"cpu_offloading"});
    turn_off_if(!is_cut("vpp"), {"overlap_p2p_comm", "overlap_p2p_comm_warmup_flush", "align_param_gather",
                                 "overlap_param_gather_with_optimizer_step"});
    turn_off_if(!is_cut("ep") || (is_cut("pp") && !is_cut("vpp")),
                {"overlap_moe_expert_parallel_comm", "delay_wgrad_compute"});
    if (size_in(saved, "pipeline_model_parallel_size") != mesh.size_of("pp")) {
        settings.push_back({"microbatch_group_size_per_vp_stage", {}});
    }
    if (size_in(saved, "context_parallel_size") != mesh.size_of("cp") &&
        is_given(saved.find("hierarchical_context_parallel_sizes"))) {
        settings.insert(settings.end(), {{"hierarchical_context_parallel_sizes", {}}, {"cp_comm_type", {}}});
    }
    const ValueRef dispatcher = saved.find("moe_token_dispatcher_type");
    if (dispatcher.is(ValueKind::text) && dispatcher.as_string() == "flex" && !is_cut("etp") && !is_cut("ep")) {
        settings.push_back({"moe_token_dispatcher_type", std::string("alltoall")});
        turn_off_if(true, {"moe_enable_deepep"});
    }
}

}  // namespace

bool has_megatrons_order(const Mesh& mesh) {
    return has_default_order(mesh) || follows(mesh, {"tp", "cp", "ep", "pp", "fsdp", "dp"});
}

std::vector<Setting> settings_for(const Checkpoint& checkpoint, const Mesh& mesh) {
    for (const MeshAxis& axis : mesh.axes()) {
        if (std::ranges::count(usual_order, axis.name) > 0) continue;
        throw Error(ErrorKind::usage,
                    "Megatron has no axis '{}'. Its layouts are made of tp, pp, vpp, dp, cp, ep and etp.", axis.name);
    }
    const bool has_other_order = has_megatrons_order(mesh) && !has_default_order(mesh);
    std::vector<Setting> settings{
        size("tensor_model_parallel_size", mesh.size_of("tp"), 0),
        size("pipeline_model_parallel_size", mesh.size_of("pp"), 0),
        size("transformer_pipeline_model_parallel_size", mesh.size_of("pp"), mesh.size_of("pp")),
        size("context_parallel_size", mesh.size_of("cp"), 1),
        size("data_parallel_size", std::int64_t{mesh.size_of("dp")} * mesh.size_of("fsdp"), 0),
        size("expert_model_parallel_size", mesh.size_of("ep"), 1),
        size("expert_tensor_parallel_size", mesh.size_of("etp"), mesh.size_of("ep") > 1 ? 0 : mesh.size_of("tp")),
        // Megatron sets these from the sizes above unless the job cuts its weights further, which no mesh here does.
        {"tensor_parallel_num_weight_shards", std::int64_t{mesh.size_of("tp")}},
        {"expert_tensor_parallel_num_weight_shards", std::int64_t{mesh.size_of("etp")}},
        {"gtp_weight_remat_size", std::int64_t{1}},
        {"expert_gtp_weight_remat_size", std::int64_t{1}},
        {"tensor_parallel_num_sequence_shards", {}},
        // With a world size, a reader takes the ranks to be numbered as the other fields say.
        optional_size("world_size", has_megatrons_order(mesh) ? mesh.ranks() : 0),
        {"use_tp_pp_dp_mapping", has_other_order, has_other_order},
    };
    add_pipeline(settings, checkpoint, mesh);
    add_dependents(settings, checkpoint.settings.plain(), mesh);
    return settings;
}

void keep_biased_experts_whole(std::vector<Setting>& changes, const Checkpoint& checkpoint) {
    if (!size_in(checkpoint.settings, "num_experts") || flag_in(checkpoint.settings, "add_bias_linear") != true) return;
    for (Setting& change : changes) {
        if (change.name.starts_with("expert_tensor_parallel_")) change = {change.name, std::int64_t{1}, true};
    }
}

bool must_be_in_config(const Setting& setting) {
    static const RE2 field(R"((tensor|pipeline|virtual_pipeline|expert)_model_parallel_size|context_parallel_size|)"
                           R"(pipeline_model_parallel_layout|num_layers_in_.*|sequence_parallel)");
    const Json value = setting.json();
    if (setting.name == "expert_tensor_parallel_size") return setting.is_needed;
    const bool is_default = value.is_null() || value == false || (value == 1 && setting.name.ends_with("_size"));
    return !is_default && RE2::FullMatch(setting.name, field);
}

Json patch_of(ValueRef section, const std::vector<Setting>& changes) {
    Json patch = Json::object();
    for (const Setting& change : changes) {
        if (section.find(change.name)) patch[change.name] = change.json();
    }
    return patch;
}

Json config_patch(ValueRef config, const std::vector<Setting>& changes, DType dtype) {
    Json patch = patch_of(config, changes);
    for (const Setting& change : changes) {
        if (must_be_in_config(change)) patch[change.name] = change.json();
    }
    if (patch.value("pipeline_model_parallel_size", 1) > 1 && !is_given(config.find("pipeline_dtype"))) {
        patch["pipeline_dtype"] = python_symbol(fmt::format("torch.{}", name_of(dtype)));
    }
    return patch;
}

Json python_symbol(const std::string& path) {
    return {{"_call_", false}, {"_target_", path}};
}

DType weights_dtype(const Checkpoint& checkpoint) {
    const auto matrix = std::ranges::find_if(checkpoint.tensors, [](const Tensor& tensor) {
        return role_of(tensor) == Role::model && tensor.name.ends_with("_proj.weight") &&
               kind_of(tensor.dtype) == NumberKind::floating && width_of(tensor.dtype) > 1;
    });
    return matrix == checkpoint.tensors.end() ? DType::bfloat16 : matrix->dtype;
}

}  // namespace shardwright::megatron
