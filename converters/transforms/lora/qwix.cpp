/// The adapters of qwix, which Tunix trains, and of Flax's own LoRALinear. A has the axes of the weight that the
/// layer's input has too, and then the rank; B has the rank, and then the other axes.

#include <re2/re2.h>

#include <algorithm>
#include <numeric>

#include "converters/transforms/lora/edits.h"
#include "core/base/text.h"

namespace shardwright::lora {
namespace {

const RE2 qwix_factor_key(R"((.+?)(_|\.lora\.)lora_([ab])(\.value)?)");

/// For each axis of the weight, whether it is A's.
using Owners = std::vector<bool>;

/// Adds each way to spell `shape` by interleaving `of_a` and `of_b`, but stops at two.
void interleave(std::span<const std::int64_t> shape, std::span<const std::int64_t> of_a,
                std::span<const std::int64_t> of_b, const Owners& so_far, std::vector<Owners>& ways) {
    if (shape.empty()) ways.push_back(so_far);
    for (const bool is_of_a : {true, false}) {
        const auto next = is_of_a ? of_a : of_b;
        if (ways.size() > 1 || next.empty() || next.front() != shape.front()) continue;
        Owners longer = so_far;
        longer.push_back(is_of_a);
        interleave(shape.subspan(1), of_a.subspan(is_of_a ? 1 : 0), of_b.subspan(is_of_a ? 0 : 1), longer, ways);
    }
}

/// What is known of a layer from its name. Empty if nothing is.
Owners owners_by_name(std::string_view layer, std::size_t axes) {
    if (axes == 2) return {true, false};
    if (layer == "q_einsum") return {false, true, false};
    if (layer == "kv_einsum" || layer == "qkv_einsum") return {false, false, true, false};
    if (layer == "q_proj" || layer == "k_proj" || layer == "v_proj") return {true, false, false};
    if (layer == "o_proj" || layer == "attn_vec_einsum") return {true, true, false};
    return {};
}

LowRank einsum_product(const Tensor& a, const Tensor& b, const Owners& owners) {
    TensorComposer::AxisMap of_a;
    TensorComposer::AxisMap of_b;
    int next_of_a = 0;
    int next_of_b = 1;
    for (const bool is_of_a : owners) {
        of_a.push_back(is_of_a ? next_of_a++ : TensorComposer::no_axis);
        of_b.push_back(is_of_a ? TensorComposer::no_axis : next_of_b++);
    }
    of_a.push_back(next_of_a);
    of_b.push_back(0);
    return {arranged(a, of_a), arranged(b, of_b)};
}

/// For a `dot_general`, qwix flattens the input axes into one, and the output axes too.
std::optional<LowRank> flattened_product(const Tensor& a, const Tensor& b, const Dims& shape) {
    if (a.shape.size() == 3 && b.shape.size() == 3 && shape == Dims{a.shape[0], a.shape[1], b.shape[2]} &&
        b.shape == Dims{a.shape[0], a.shape[2], shape[2]}) {
        return matrix_product(b, a, 1);
    }
    if (a.shape.size() != 2 || b.shape.size() != 2 || a.shape[1] != b.shape[0]) return std::nullopt;
    for (std::ptrdiff_t cut = 1; cut < std::ssize(shape); ++cut) {
        const Dims inputs(shape.begin(), shape.begin() + cut);
        const Dims outputs(shape.begin() + cut, shape.end());
        if (volume(inputs) != a.shape[0] || volume(outputs) != b.shape[1]) continue;
        Owners owners(shape.size(), false);
        std::fill_n(owners.begin(), cut, true);
        return einsum_product(unflattened(a, 0, inputs), unflattened(b, 1, outputs), owners);
    }
    return std::nullopt;
}

LowRank product_for(const Tensor& weight, std::string_view layer, const Factors& factors) {
    constexpr std::size_t most_axes = 8;
    const Dims& a = factors.a->shape;
    const Dims& b = factors.b->shape;
    std::vector<Owners> ways;
    if (a.back() == b.front() && a.size() + b.size() == weight.shape.size() + 2 && weight.shape.size() <= most_axes) {
        interleave(weight.shape, std::span(a).first(a.size() - 1), std::span(b).subspan(1), {}, ways);
    }
    if (ways.empty()) {
        if (std::optional<LowRank> product = flattened_product(*factors.a, *factors.b, weight.shape)) return *product;
        throw factors.misfit_with(weight.name, weight.shape);
    }
    const Owners owners = ways.size() == 1 ? ways.front() : owners_by_name(layer, weight.shape.size());
    if (owners.size() != weight.shape.size() || std::ranges::count(owners, true) != std::ssize(a) - 1) {
        throw Error(ErrorKind::unsupported,
                    "The factors, {} and {}, fit '{}' ({}) in several ways, and the checkpoint does not record the "
                    "layer's einsum. Merge this adapter with the model's own code.",
                    format_shape(a), format_shape(b), weight.name, format_shape(weight.shape));
    }
    return einsum_product(*factors.a, *factors.b, owners);
}

/// [heads, size, rank] as [heads * size, rank].
Tensor heads_joined(const Tensor& factor) {
    constexpr std::int64_t max_heads = 16'384;
    if (factor.shape.size() != 3) return factor;
    if (factor.shape[0] > max_heads) {
        throw Error(ErrorKind::unsupported, "It has {} heads, and the limit is {}.", factor.shape[0], max_heads);
    }
    TensorComposer joined(factor.dtype, {factor.shape[0] * factor.shape[1], factor.shape[2]});
    for (std::int64_t head = 0; head < factor.shape[0]; ++head) {
        joined.place(factor, chunk(Box::whole(factor.shape), 0, head, factor.shape[0]), {head * factor.shape[1], 0});
    }
    return std::move(joined).finish(factor);
}

/// The weights of a Hugging Face `base` that Tunix holds as `owner`. Empty if it has not all of them.
std::vector<const Tensor*> weights_loaded_as(const std::string& owner, BaseWeights& base) {
    static const RE2 layer_key(R"(.*?\b(layers|blocks)\.(\d+)\.(attn|mlp)\.(\w+)\.(?:w|kernel))");
    static const std::map<std::string, std::vector<std::string>> roots{
        {"layers", {"model", "language_model.model", "model.language_model"}},
        {"blocks", {"vision_tower.encoder", "vision_tower.vision_model.encoder"}}};
    static const std::map<std::string, std::vector<std::string>> other_names{
        {"q_einsum", {"q_proj"}},
        {"kv_einsum", {"k_proj", "v_proj"}},
        {"qkv_einsum", {"q_proj", "k_proj", "v_proj"}},
        {"attn_vec_einsum", {"o_proj"}},
        {"query_proj", {"q_proj"}},
        {"key_proj", {"k_proj"}},
        {"value_proj", {"v_proj"}}};
    std::string list;
    std::string layer;
    std::string block;
    std::string module;
    if (!RE2::FullMatch(owner, layer_key, &list, &layer, &block, &module)) return {};
    for (const std::string& root : roots.at(list)) {
        std::vector<const Tensor*> weights;
        for (const std::string& name : other_names.contains(module) ? other_names.at(module) : std::vector{module}) {
            weights.push_back(base.find(
                fmt::format("{}.layers.{}.{}.{}.weight", root, layer, block == "attn" ? "self_attn" : block, name)));
        }
        if (std::ranges::count(weights, nullptr) == 0) return weights;
    }
    return {};
}

/// Tunix loads its models from Hugging Face files, and exports by adding the update to those. False if the base is not
/// such a model.
bool add_as_exported(const std::string& owner, const Factors& factors, double scale, BaseWeights& base, Edits& edits) {
    const std::vector<const Tensor*> weights = weights_loaded_as(owner, base);
    if (weights.empty()) return false;

    TensorComposer::AxisMap rank_last(factors.b->shape.size());
    std::iota(rank_last.begin(), rank_last.end(), 1);
    rank_last.back() = 0;
    const Tensor all_b = permuted(*factors.b, rank_last);
    const Tensor a = heads_joined(*factors.a);
    for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
        const Tensor* weight = weights[i];
        const bool is_fused = weights.size() > 1 && all_b.shape[0] == std::ssize(weights);
        const Tensor b =
            heads_joined(is_fused ? sliced(all_b, chunk(Box::whole(all_b.shape), 0, i, all_b.shape[0]), 1) : all_b);
        if (a.shape.size() != 2 || b.shape != Dims{b.shape[0], a.shape[1]} ||
            weight->shape != Dims{b.shape[0], a.shape[0]}) {
            throw factors.misfit_with(weight->name, weight->shape);
        }
        edits.updates.push_back({factors.a->name, weight, matrix_product(permuted(a, {1, 0}), b, scale)});
    }
    return true;
}

struct QwixLayer : Factors {
    std::string owner;   ///< The weight's name without the ".value" that NNX puts after it.
    std::string ending;  ///< That, or "".
};

void add_layer(const QwixLayer& layer, std::optional<double> alpha, BaseWeights& base, Edits& edits) {
    layer.require_pair();
    const double scale = alpha ? *alpha / static_cast<double>(layer.a->shape.back()) : 1;
    const Tensor* weight = base.find(layer.owner + (layer.ending.empty() ? ".value" : ""));
    if (const Tensor* spelled_alike = base.find(layer.owner + layer.ending)) weight = spelled_alike;
    if (weight == nullptr && add_as_exported(layer.owner, layer, scale, base, edits)) return;
    if (weight == nullptr) weight = &base.require(layer.owner + layer.ending);
    const auto keys = split(layer.owner, '.');
    LowRank product = product_for(*weight, keys.size() > 1 ? keys[keys.size() - 2] : "", layer);
    product.scale = static_cast<float>(scale);
    edits.updates.push_back({layer.a->name, weight, std::move(product)});
}

}  // namespace

std::optional<Edits> qwix_edits(const Adapter& adapter, BaseWeights& base) {
    std::map<std::string, QwixLayer> layers;
    std::vector<const Tensor*> others;
    for (const Tensor& tensor : adapter.checkpoint.tensors) {
        std::string owner;
        std::string joint;
        std::string part;
        std::string ending;
        if (!RE2::FullMatch(tensor.name, qwix_factor_key, &owner, &joint, &part, &ending)) {
            others.push_back(&tensor);
            continue;
        }
        const bool is_of_flax = joint != "_";  // It applies no scale.
        if (!is_of_flax && !adapter.alpha) {
            throw needs_alpha(ErrorKind::usage, "qwix and Tunix store alpha nowhere.");
        }
        if (is_of_flax) owner += ".kernel";
        QwixLayer& layer = layers.try_emplace(owner, QwixLayer{{}, owner, ending}).first->second;
        (part == "a" ? layer.a : layer.b) = &tensor;
    }
    if (layers.empty()) return std::nullopt;
    Edits edits{adapter.alpha ? "qwix LoRA" : "Flax LoRA"};
    for (const Tensor* tensor : others) {
        edits.attempt(tensor->name, [&] { edits.replace(base.require(tensor->name), *tensor); });
    }
    for (const auto& entry : layers) {
        edits.attempt(entry.second.any().name, [&] { add_layer(entry.second, adapter.alpha, base, edits); });
    }
    return edits;
}

}  // namespace shardwright::lora
