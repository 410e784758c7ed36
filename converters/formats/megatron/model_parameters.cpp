#include "converters/formats/megatron/model_parameters.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/layout/mesh.h"
#include "core/tensor/index_at.h"

namespace shardwright::megatron {
namespace {

// clang-format off
/// A module registers its own parameters, and then its submodules.
constexpr auto layer_modules = std::to_array<std::string_view>({
    "enorm", "hnorm", "e_proj", "h_proj", "eh_proj",
    "input_layernorm",
    "self_attention.dt_bias", "self_attention.A_log", "self_attention.core_attention.softmax_offset",
    "self_attention.core_attention.indexer.linear_wq_b", "self_attention.core_attention.indexer.linear_wk",
    "self_attention.core_attention.indexer.k_norm", "self_attention.core_attention.indexer.linear_weights_proj",
    "self_attention.linear_proj", "self_attention.linear_qkv", "self_attention.linear_q_proj",
    "self_attention.linear_q_down_proj", "self_attention.linear_q_up_proj", "self_attention.linear_kv_down_proj",
    "self_attention.linear_kv_up_proj", "self_attention.q_layernorm", "self_attention.k_layernorm",
    "self_attention.kv_layernorm",
    "self_attention.in_proj", "self_attention.conv1d", "self_attention.out_norm", "self_attention.out_proj",
    "mixer.conv1d", "mixer.dt_bias", "mixer.A_log", "mixer.D", "mixer.in_proj", "mixer.norm", "mixer.out_proj", "norm",
    "pre_mlp_layernorm",
    "mlp.router", "mlp.fc1_latent_proj", "mlp.fc2_norm", "mlp.fc2_latent_proj",
    "mlp.experts.linear_fc1", "mlp.experts.linear_fc2",
    "mlp.shared_experts.gate_weight", "mlp.shared_experts.linear_fc1", "mlp.shared_experts.linear_fc2",
    "mlp.linear_fc1", "mlp.linear_fc2",
    "final_norm", "final_layernorm"});

constexpr auto module_members = std::to_array<std::string_view>({
    "", "layer_norm_weight", "layer_norm_bias", "weight", "bias", "post_layernorm.weight",
    "adapter.linear_in.weight", "adapter.linear_out.weight"});

/// The rows of Mamba's and the delta nets' fused weights, and a gate and its up projection.
constexpr auto fused_rows = std::to_array<std::string_view>({
    "", "query", "key", "value", "z", "x", "B", "C", "dt", "beta", "alpha", "f", "b", "w", "g", "gate", "v"});
// clang-format on

/// -1 if it is not there.
std::int64_t number_in(std::span<const std::string_view> list, std::string_view word) {
    const auto found = std::ranges::find(list, word);
    return found == list.end() ? -1 : found - list.begin();
}

/// What sorts parameters as they are registered.
struct Registration {
    using SortKey = std::array<std::int64_t, 6>;
    enum Section : std::uint8_t { layers, last_norm, prediction, head };

    std::string model;
    /// With fused norms and grouped experts, and with neither.
    std::array<SortKey, 2> keys;
};

/// `key` is the rest of the name, without an expert's number.
std::optional<Registration> registration_in_layer(Registration::SortKey place, std::string_view key) {
    static const RE2 parts(
        R"((.*?)(?:\.((?:layer_norm_|post_layernorm\.|adapter\.linear_(?:in|out)\.)?(?:weight|bias)))?)");
    std::string module;
    std::string member;
    RE2::FullMatch(key, parts, &module, &member);
    auto& [section, layer, inner_layer, turn, expert, member_turn] = place;
    const bool is_a_norms = member.starts_with("layer_norm_");
    turn = number_in(layer_modules, is_a_norms && module == "mlp.linear_fc1" ? "pre_mlp_layernorm" : module);
    member_turn = number_in(module_members, member);
    if (turn < 0 || member_turn < 0) return std::nullopt;
    if (module == "final_layernorm") inner_layer = Mesh::max_ranks;
    const Registration::SortKey fused = place;

    // A norm of its own is saved under the name that it would have if it were fused.
    if (is_a_norms && module == "self_attention.linear_qkv") turn = number_in(layer_modules, "input_layernorm");
    // One expert follows the other. Where Mamba's convolution is a module, it follows the projection.
    if (module == "mlp.experts.linear_fc2" || module == "mixer.conv1d") {
        turn = number_in(layer_modules, module == "mixer.conv1d" ? "mixer.in_proj" : "mlp.experts.linear_fc1");
        member_turn += std::ssize(module_members);
    }
    return Registration{"", {fused, place}};
}

std::optional<Registration> registration_of(const std::string& name) {
    static const RE2 in_layer(R"((.*?)(decoder|encoder|mtp)\.layers\.(\d+)\.)"
                              R"((?:(?:transformer|mtp_model)_layer\.(?:layers\.(\d+)\.)?)?)"
                              R"((?:(mlp\.experts\.)(?:local_experts\.)?(\d+)\.)?(.*))");
    static const RE2 at_end(R"((.*?)(decoder|encoder|output_layer|embedding)\.)"
                            R"((final_(?:layer)?norm\.|word_embeddings\.|position_embeddings\.|)(weight|bias))");
    std::string model;
    std::string block;
    std::string layer;
    std::string inner_layer;
    std::string experts;
    std::string expert;
    std::string key;
    const auto number = [](const std::string& digits) { return parse_integer(digits).value_or(0); };
    std::optional<Registration> found;
    if (RE2::FullMatch(name, in_layer, &model, &block, &layer, &inner_layer, &experts, &expert, &key)) {
        const auto section = block == "mtp" ? Registration::prediction : Registration::layers;
        found =
            registration_in_layer({section, number(layer), number(inner_layer), 0, number(expert), 0}, experts + key);
    } else if (RE2::FullMatch(name, at_end, &model, &block, &layer, &key)) {
        const Registration::SortKey place{block == "output_layer" ? Registration::head : Registration::last_norm,
                                          layer == "position_embeddings." ? 1 : 0, number_in(module_members, key)};
        found = Registration{"", {place, place}};
    }
    // A last stage has a copy of the embedding, at either end.
    if (found) found->model = block == "encoder" || block == "embedding" ? model + block : model;
    return found;
}

/// `weight` without its first `stacked` axes.
ModelParameter::Part chunking_of(const Tensor& weight, std::size_t stacked) {
    ModelParameter::Part part{&weight, Box::whole(weight.shape), 0, 1};
    std::fill_n(part.box.shape.begin(), stacked, 1);
    for (std::size_t axis = stacked; axis < weight.shape.size(); ++axis) {
        std::set<std::int64_t> origins;
        for (const Shard& shard : weight.source->shards()) origins.insert(shard.box.origin[axis]);
        if (origins.size() < 2 || weight.shape[axis] % std::ssize(origins) != 0) continue;
        part.axis = axis;
        part.chunks = std::ssize(origins);
    }
    return part;
}

/// A weight under the name of the parameter that it holds rows of, and which rows those are.
struct FusedRows {
    std::string parameter;
    std::int64_t turn;
    const Tensor* weight;
};

std::vector<FusedRows> trainable_weights(const Checkpoint& checkpoint) {
    static const RE2 part(R"((.*\.(?:in_proj|conv1d|linear_fc1)\.(?:weight|bias))[._](\w+))");
    static const RE2 buffer(R"(.*\.(expert_bias|\w*tokens_per_expert|_extra_state))");
    std::vector<FusedRows> weights;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) != Role::model || kind_of(tensor.dtype) != NumberKind::floating) continue;
        if (volume(tensor.shape) == 0 || RE2::FullMatch(tensor.name, buffer)) continue;
        std::string whole;
        std::string rows;
        const bool is_a_part = RE2::FullMatch(tensor.name, part, &whole, &rows) && number_in(fused_rows, rows) > 0;
        weights.push_back({is_a_part ? whole : tensor.name, is_a_part ? number_in(fused_rows, rows) : 0, &tensor});
    }
    std::ranges::stable_sort(weights, {}, &FusedRows::turn);
    return weights;
}

}  // namespace

RankParameter ModelParameter::on_rank(int rank, int ranks) const {
    RankParameter own{name, {}};
    for (const auto& [weight, box, axis, chunks] : parts) {
        if (ranks == 1 || chunks % ranks != 0) {
            own.slices.push_back({weight, box});
            continue;
        }
        // A gated weight has twice as many chunks as there are ranks.
        for (std::int64_t i = rank; i < chunks; i += ranks) own.slices.push_back({weight, chunk(box, axis, i, chunks)});
    }
    return own;
}

std::vector<ModelParameter> parameters_in(const Checkpoint& checkpoint) {
    static const RE2 stacked_layers(R"(((?:.*\.)?(?:de|en)coder\.layers\.)(\D.*))");
    static const RE2 stacked_experts(R"(\.experts\.experts\.)");
    static const RE2 numbered_expert(R"(\.(?:local_)?experts\.(\d+)\.)");
    std::vector<ModelParameter> parameters;
    std::map<std::string, std::size_t> numbers;
    for (const auto& [whole, turn, weight] : trainable_weights(checkpoint)) {
        std::string block;
        std::string key = whole;
        const bool has_layers = RE2::FullMatch(whole, stacked_layers, &block, &key);
        const bool has_experts = RE2::PartialMatch(whole, stacked_experts);
        const std::size_t stacked = (has_layers ? 1U : 0U) + (has_experts ? 1U : 0U);
        if (stacked > weight->shape.size()) continue;
        const Box grid =
            Box::whole({weight->shape.begin(), weight->shape.begin() + static_cast<std::ptrdiff_t>(stacked)});
        if (volume(grid.shape) > Mesh::max_ranks) continue;
        ModelParameter::Part part = chunking_of(*weight, stacked);
        for (std::int64_t i = 0; i < volume(grid.shape); ++i) {
            const Dims place = index_at(grid, i);
            std::ranges::copy(place, part.box.origin.begin());
            std::string name = has_layers ? fmt::format("{}{}.{}", block, place.front(), key) : whole;
            if (has_experts) RE2::Replace(&name, stacked_experts, fmt::format(".experts.{}.", place.back()));
            const auto [number, is_new] = numbers.try_emplace(name, parameters.size());
            if (is_new) {
                std::int64_t expert = 0;
                const bool is_an_experts = RE2::PartialMatch(name, numbered_expert, &expert);
                parameters.push_back({std::move(name), {}, is_an_experts ? std::optional(expert) : std::nullopt});
            }
            parameters[number->second].parts.push_back(part);
        }
    }
    return parameters;
}

void give_turns(std::span<RankParameter> parameters) {
    std::map<std::string, std::size_t> models;
    std::vector<std::pair<Registration, RankParameter*>> known;
    for (RankParameter& parameter : parameters) {
        std::optional<Registration> found = registration_of(parameter.name);
        if (!found) continue;
        parameter.module = models.try_emplace(found->model, models.size()).first->second;
        known.emplace_back(std::move(*found), &parameter);
    }
    for (std::size_t order = 0; order < Registration().keys.size(); ++order) {
        std::ranges::sort(known, {},
                          [&](const auto& one) { return std::tie(one.second->module, one.first.keys[order]); });
        std::int64_t turn = 0;
        for (const auto& one : known) one.second->turns.push_back(turn++);
    }
}

}  // namespace shardwright::megatron
