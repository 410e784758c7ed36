#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <map>

#include "converters/api/step_tree.h"
#include "converters/api/verl_roles.h"
#include "converters/containers/python_json.h"
#include "converters/formats/megatron/buckets.h"
#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/model/config_json.h"
#include "converters/model/layout/bound_state.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"
#include "converters/transforms/translate/translate.h"
#include "core/checkpoint/cut_like.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/select.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/stored_tensor.h"

namespace shardwright::api {
namespace {

constexpr const char* verls_settings = "transformer_config.json";
constexpr const char* verls_manifest = "ckpt_contents.json";
constexpr std::array uneven_stage_keys{"num_layers_in_first_pipeline_stage", "num_layers_in_last_pipeline_stage",
                                       "pipeline_model_parallel_layout"};

/// Absent if there is no such file.
Value json_in(const runs::Folder& folder, const std::string& name) {
    return folder.has_file(name) ? read_python_json(*folder.store()->open(name)) : Value();
}

/// Puts all that `from` has beside its weights in the place of what `to` has.
void replace_state(Checkpoint& to, const Checkpoint& from) {
    const auto is_state = [](const Entry& entry) { return role_of(entry) != Role::model; };
    std::erase_if(to.tensors, is_state);
    std::erase_if(to.items, is_state);
    std::ranges::copy_if(from.tensors, std::back_inserter(to.tensors), is_state);
    std::ranges::copy_if(from.items, std::back_inserter(to.items), is_state);
}

/// Whether each rank of `mesh` has the same part of the model as one that saved it. Then it loads the buckets as they
/// are.
bool divides_as_saved(ValueRef settings, const Mesh& mesh) {
    const auto is_same = [&](const char* key, const char* axis) {
        return megatron::size_in(settings, key).value_or(1) == mesh.size_of(axis);
    };
    const bool is_uneven =
        std::ranges::any_of(uneven_stage_keys, [&](const char* key) { return is_given(settings.find(key)); });
    return settings && !is_uneven && mesh.uneven_layers().empty() && is_same("tensor_model_parallel_size", "tp") &&
           is_same("pipeline_model_parallel_size", "pp") && is_same("virtual_pipeline_model_parallel_size", "vpp") &&
           is_same("expert_model_parallel_size", "ep") &&
           (!is_given(settings.find("num_moe_experts")) || is_same("expert_tensor_parallel_size", "etp"));
}

/// The weights of a role that has them under Hugging Face's names, in the shards that the ranks had.
Checkpoint as_megatron_saves(const Checkpoint& role, ValueRef settings) {
    Model model = Model::of(select(role, {.weights_only = true}));
    recipes::translate(model, {.names = "megatron"});
    Checkpoint own;
    own.format = "megatron-dist";
    own.label = role.label;
    own.mesh = megatron::mesh_of(settings);
    const Placement placement = place(model.checkpoint, layout_for(model, saved_mesh(own).value_or(Mesh())));
    for (std::size_t i = 0; i < placement.tensors.size(); ++i) {
        const Tensor& weight = model.checkpoint.tensors[i];
        std::vector<Shard> shards;
        for (const auto& [box, rank] : placement.tensors[i]) shards.push_back({box, role.files.front(), rank});
        Tensor boxes = weight;
        boxes.source = std::make_shared<StoredTensor>(weight.dtype, weight.shape, std::move(shards), locate_bare_shard);
        own.tensors.push_back(cut_like(weight, boxes));
    }
    return own;
}

/// By their stage and their tensor-parallel rank.
using RankGenerators = std::map<std::pair<int, int>, Item>;

RankGenerators take_generators(Checkpoint& role) {
    static const RE2 pattern(R"(rng_state/shard_(\d{1,7})\.(\d{1,7})_\d+\.\d+)");
    RankGenerators generators;
    std::erase_if(role.items, [&](const Item& item) {
        std::pair<int, int> place;
        return RE2::FullMatch(item.name, pattern, &place.first, &place.second) &&
               generators.emplace(place, item).second;
    });
    return generators;
}

/// verl does not load a step in which a rank has none.
void deal_generators(Checkpoint& role, const RankGenerators& saved, const Mesh& mesh) {
    if (saved.empty()) return;
    const int saved_stages = saved.rbegin()->first.first + 1;
    const int saved_tp = saved.rbegin()->first.second + 1;
    const int stages = mesh.size_of("pp");
    const int tp = mesh.size_of("tp");
    for (int rank = 0; rank < stages * tp; ++rank) {
        const auto own = saved.find({rank / tp % saved_stages, rank % tp % saved_tp});
        Item& item = role.items.emplace_back(own != saved.end() ? own->second : saved.begin()->second);
        item.name = fmt::format("rng_state/shard_{}.{}_{}.{}", rank / tp, rank % tp, stages, tp);
        item.path.clear();
    }
    if (stages <= saved_stages && tp <= saved_tp) return;
    role.notices.push_back(
        warning("fresh-generators",
                "The ranks beyond tp={},pp={} have no generators of their own, and repeat those of the "
                "others. For new ones, leave 'extra' out of the job's checkpoint.load_contents.",
                saved_tp, saved_stages));
}

}  // namespace

bool is_megatron_role(const runs::Folder& folder) {
    return std::ranges::any_of(std::array{"dist_ckpt/.", "model/dist_ckpt/.", "optimizer/dist_ckpt/."},
                               [&](const char* path) { return folder.holds(path); });
}

void map_role_buckets(Checkpoint& role, const runs::Folder& folder, const Mesh& mesh) {
    if (!megatron::has_buckets(role) || divides_as_saved(json_in(folder, verls_settings), mesh)) return;
    if (role.format == "megatron-dist") return megatron::map_buckets(role);
    Checkpoint own;
    try {
        own = as_megatron_saves(role, json_in(folder, verls_settings));
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        role.notices.push_back(
            note("unproven-state", "The weights cannot be given Megatron's names: {}", error.what()));
        return;
    }
    replace_state(own, role);
    megatron::map_buckets(own);
    replace_state(role, own);
    append(role.notices, own.notices);
    std::ranges::move(own.damage, std::back_inserter(role.damage));
}

void fit_megatron_role(Checkpoint& role, const runs::Folder& folder, const std::optional<Mesh>& mesh) {
    if (folder.has_file(verls_manifest)) set_side_file(role, folder.store()->open(verls_manifest));
    if (!mesh) return;
    if (mesh->size_of("fsdp") > 1) {
        throw Error(
            ErrorKind::usage,
            refusal("not-only-fsdp", "{} is of verl's Megatron engine, which has no axis fsdp.", role.label)
                .with({"layout", fmt::format("dp={}", mesh->ranks()), "Give all of those ranks the whole model"}));
    }
    role.mesh = megatron::mesh_of(json_in(folder, verls_settings));
    const RankGenerators generators = take_generators(role);
    drop_layout_bound_state(role, *mesh);
    deal_generators(role, generators, *mesh);
    megatron::chain_optimizers_for(role, *mesh);
    if (find_code(role.notices, "buckets-mapped") != nullptr && folder.holds("model/dist_ckpt/.")) {
        // Loading the weights detaches them in the state dict by which verl then looks up the optimizer's parameters.
        role.notices.push_back(
            warning("load-weights-apart",
                    "verl 0.9 cannot load a fully reshardable optimizer together with weights in "
                    "dist_ckpt/. At the first start, give the job the target's model/dist_ckpt as its "
                    "dist_checkpointing_path, and leave 'model' out of checkpoint.load_contents."));
    }
    update_transformer_config(role, *mesh);
    config_json::edit_file(role, verls_manifest,
                           [&](nlohmann::ordered_json& manifest) { manifest["world_size"] = mesh->ranks(); });
}

int data_ranks_of_megatron_role(const runs::Folder& folder) {
    const Value settings = json_in(folder, verls_settings);
    int ranks = megatron::size_in(json_in(folder, verls_manifest), "world_size").value_or(0);
    for (const char* key : {"tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size"}) {
        ranks /= std::max(megatron::size_in(settings, key).value_or(1), 1);
    }
    return ranks;
}

void update_transformer_config(Checkpoint& checkpoint, const Mesh& mesh) {
    config_json::edit_file(checkpoint, verls_settings, [&](nlohmann::ordered_json& settings) {
        const auto set = [&](const char* key, const nlohmann::ordered_json& value) {
            if (settings.contains(key)) settings[key] = value;
        };
        if (settings.value("pipeline_model_parallel_size", nlohmann::ordered_json()) != mesh.size_of("pp")) {
            for (const char* key : uneven_stage_keys) set(key, nullptr);
        }
        set("tensor_model_parallel_size", mesh.size_of("tp"));
        set("pipeline_model_parallel_size", mesh.size_of("pp"));
        set("context_parallel_size", mesh.size_of("cp"));
        set("expert_model_parallel_size", mesh.size_of("ep"));
        set("expert_tensor_parallel_size", mesh.size_of("etp"));
        set("virtual_pipeline_model_parallel_size",
            mesh.size_of("vpp") > 1 ? nlohmann::ordered_json(mesh.size_of("vpp")) : nlohmann::ordered_json());
        if (mesh.size_of("tp") == 1) set("sequence_parallel", false);
    });
}

}  // namespace shardwright::api
