#include "converters/formats/megatron/fused_parts.h"

#include <re2/re2.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "converters/formats/megatron/common_state.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::megatron {
namespace {

/// The name of a whole parameter, and those of its parts in their order.
struct FusedNames {
    std::string whole;
    std::vector<std::string> parts;
};

/// `names_of` gives nothing for a tensor that is not a first part.
void join_parts(Checkpoint& checkpoint, const std::function<std::optional<FusedNames>(const Tensor&)>& names_of) {
    std::unordered_map<std::string, const Tensor*> by_name;
    for (const Tensor& tensor : checkpoint.tensors) by_name.emplace(tensor.name, &tensor);
    std::unordered_set<std::string> joined;
    for (Tensor& first : checkpoint.tensors) {
        const std::optional<FusedNames> names = first.shape.empty() ? std::nullopt : names_of(first);
        if (!names) continue;
        const auto fits = [&](const std::string& name) {
            const auto part = by_name.find(name);
            return part != by_name.end() && part->second->dtype == first.dtype &&
                   part->second->shape.size() == first.shape.size() &&
                   std::equal(first.shape.begin() + 1, first.shape.end(), part->second->shape.begin() + 1);
        };
        if (!std::ranges::all_of(names->parts, fits)) continue;
        Dims shape = first.shape;
        shape[0] = 0;
        for (const std::string& name : names->parts) shape[0] = checked_add(shape[0], by_name.at(name)->shape[0]);
        TensorComposer composer(first.dtype, shape);
        Dims origin(shape.size(), 0);
        for (const std::string& name : names->parts) {
            const Tensor& part = *by_name.at(name);
            composer.place(part, Box::whole(part.shape), origin);
            origin[0] += part.shape[0];
            joined.insert(name);
        }
        first = std::move(composer).finish(first);
        first.rename(names->whole);
    }
    std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) { return joined.contains(tensor.name); });
}

/// The names and the rows of a parameter's parts.
using PartSizes = std::vector<std::pair<std::string, std::int64_t>>;

/// `parts_of` gives none for a tensor that stays whole.
void split_parts(Checkpoint& checkpoint, const std::function<PartSizes(const Tensor&)>& parts_of) {
    std::vector<Tensor> tensors;
    for (const Tensor& tensor : checkpoint.tensors) {
        const PartSizes parts = tensor.shape.empty() || role_of(tensor) != Role::model ? PartSizes() : parts_of(tensor);
        if (parts.empty()) {
            tensors.push_back(tensor);
            continue;
        }
        std::int64_t rows = 0;
        for (const auto& [name, size] : parts) rows += size;
        if (rows != tensor.shape[0]) {
            throw Error(ErrorKind::unsupported, "{}: '{}' has {} rows, but by the settings its parts have {}",
                        checkpoint.label, tensor.name, tensor.shape[0], rows);
        }
        Box box = Box::whole(tensor.shape);
        for (const auto& [name, size] : parts) {
            box.shape[0] = size;
            tensors.emplace_back(sliced(tensor, box)).rename(name);
            box.origin[0] += size;
        }
    }
    checkpoint.tensors = std::move(tensors);
}

/// The parts of the parameter `name`, which need not exist. Sizes that `args` lacks count as 0.
PartSizes mixer_parts_of(const std::string& name, ValueRef args) {
    static const RE2 fused(R"((.*\.(mixer|self_attention)\.)(in_proj|conv1d)[._](weight|bias))");
    std::string layer;
    std::string module;
    std::string projection;
    std::string kind;
    if (!RE2::FullMatch(name, fused, &layer, &module, &projection, &kind)) return {};
    const auto size = [&](const char* setting) { return std::int64_t{size_in(args, setting).value_or(0)}; };
    PartSizes parts;
    if (module == "mixer") {
        const std::int64_t heads = size("mamba_num_heads") > 0
                                       ? size("mamba_num_heads")
                                       : 2 * size("hidden_size") / std::max<std::int64_t>(size("mamba_head_dim"), 1);
        const std::int64_t inner = heads * size("mamba_head_dim");
        const std::int64_t state = size("mamba_num_groups") * size("mamba_state_dim");
        parts = {{"x", inner}, {"B", state}, {"C", state}};
        if (projection == "in_proj") parts = {{"z", inner}, parts[0], parts[1], parts[2], {"dt", heads}};
    } else {
        const std::int64_t heads = size("linear_num_value_heads");
        const std::int64_t keys = size("linear_num_key_heads") * size("linear_key_head_dim");
        const std::int64_t values = heads * size("linear_value_head_dim");
        parts = {{"query", keys}, {"key", keys}, {"value", values}};
        if (projection == "in_proj") parts.insert(parts.end(), {{"z", values}, {"beta", heads}, {"alpha", heads}});
    }
    for (auto& [part, rows] : parts) part = fmt::format("{}{}.{}.{}", layer, projection, kind, part);
    return parts;
}

void require_one_rank(const Checkpoint& checkpoint, const std::string& name, int tp) {
    if (tp == 1) return;
    throw Error(ErrorKind::unsupported,
                "{}: outside torch_dist the rows of '{}' are in an order that is known only for tp=1, not for tp={}",
                checkpoint.label, name, tp);
}

}  // namespace

void join_gated_halves(Checkpoint& checkpoint) {
    join_parts(checkpoint, [](const Tensor& gate) -> std::optional<FusedNames> {
        static const RE2 gate_name(R"((.*\.linear_fc1\.(?:weight|bias)\d*)_w(\..*)?)");
        std::string start;
        std::string end;
        if (!RE2::FullMatch(gate.name, gate_name, &start, &end)) return std::nullopt;
        return FusedNames{start + end, {gate.name, fmt::format("{}_v{}", start, end)}};
    });
}

void split_gated_halves(Checkpoint& checkpoint) {
    split_parts(checkpoint, [](const Tensor& tensor) -> PartSizes {
        static const RE2 gated(R"(.*\.mlp\.(.*\.)?linear_fc1\.(weight|bias)\d*)");
        if (!RE2::FullMatch(tensor.name, gated) || tensor.name.starts_with("vision_model.")) return {};
        return {{tensor.name + "_w", tensor.shape[0] / 2}, {tensor.name + "_v", tensor.shape[0] / 2}};
    });
}

void join_mixer_parts(Checkpoint& checkpoint, int tp) {
    join_parts(checkpoint, [&](const Tensor& first) -> std::optional<FusedNames> {
        FusedNames names{first.name.substr(0, first.name.rfind('.')), {}};
        for (auto& [part, rows] : mixer_parts_of(names.whole, {})) names.parts.push_back(std::move(part));
        if (names.parts.empty() || names.parts.front() != first.name) return std::nullopt;
        require_one_rank(checkpoint, names.whole, tp);
        // Mamba's convolution is no module of its own.
        static const RE2 convolution(R"((\.mixer\.conv1d)\.)");
        RE2::Replace(&names.whole, convolution, R"(\1_)");
        return names;
    });
}

void split_mixer_parts(Checkpoint& checkpoint, int tp) {
    split_parts(checkpoint, [&](const Tensor& tensor) {
        PartSizes parts = mixer_parts_of(tensor.name, checkpoint.settings);
        if (!parts.empty()) require_one_rank(checkpoint, tensor.name, tp);
        return parts;
    });
}

}  // namespace shardwright::megatron
