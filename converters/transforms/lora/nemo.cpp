/// The adapters of NeMo 1, NeMo 2 and Megatron-Bridge. A fused weight has one pair of factors, whose rows are in the
/// weight's own order, so nothing here knows of heads.

#include <re2/re2.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "converters/containers/python_json.h"
#include "converters/containers/yaml.h"
#include "converters/model/config_json.h"
#include "converters/transforms/lora/edits.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::lora {
namespace {

const RE2 nemo_factor_key(
    R"((.+?)(?:\.adapter)?\.(linear_in\.weight|linear_out\.weight|lora_[ab]\.weight|weight_magnitude))");

/// NeMo 1 puts the adapter beside the layer, under a name of its own.
std::string module_of(std::string owner) {
    for (const auto& [adapter, layer] : {std::pair("kqv", "linear_qkv"), std::pair("dense_attention", "linear_proj"),
                                         std::pair("hto4h", "linear_fc1"), std::pair("4htoh", "linear_fc2")}) {
        const std::string ending = fmt::format("adapter_layer.lora_{}_adapter", adapter);
        if (owner.ends_with(ending)) return owner.replace(owner.size() - ending.size(), ending.size(), layer);
    }
    return owner;
}

struct Settings {
    std::optional<double> alpha;
    std::optional<double> rank;
    Value model;
};

/// An argument of an object in a Fiddle graph, with a reference followed.
ValueRef fiddle_argument(ValueRef graph, ValueRef object, std::string_view name) {
    const ValueRef items = object.find("items");
    for (std::size_t i = 0; items.is(ValueKind::list) && i < items.size(); ++i) {
        if (config_json::text_of(items[i][0]) != fmt::format("Attr(name='{}')", name)) continue;
        const ValueRef key = items[i][1].find("key");
        return key ? graph.find("objects").find(key.as_string()) : items[i][1].find("value");
    }
    return {};
}

Settings settings_of(const Checkpoint& adapter) {
    static constexpr double usual = 32;  // For both, in NeMo 2 and Megatron-Bridge.
    const auto number = [](ValueRef field, const char* key, double otherwise) {
        return is_given(field) ? number_in(field, key) : otherwise;
    };
    for (const auto& [name, lora_key, model_key] :
         {std::tuple("model.yaml", "model_transform", "config"), std::tuple("run_config.yaml", "peft", "model"),
          std::tuple("model_config.yaml", "peft", "")}) {
        const SharedSource file = side_file_anywhere(adapter, name);
        const Value all = file ? read_yaml(*file) : Value();
        const ValueRef lora = all.find(lora_key);
        if (const ValueRef tuning = lora.find("lora_tuning")) {
            const double rank = number_in(tuning.find("adapter_dim"), "adapter_dim");
            return {number(tuning.find("alpha"), "alpha", rank), rank, all};
        }
        if (lora.is(ValueKind::dict)) {
            return {number(lora.find("alpha"), "alpha", usual), number(lora.find("dim"), "dim", usual),
                    Value(all.find(model_key))};
        }
    }
    const SharedSource file = side_file_anywhere(adapter, "io.json");
    const Value graph = file ? read_python_json(*file) : Value();
    const ValueRef root = graph.find("objects").find(config_json::text_of(graph.find("root").find("key")));
    const ValueRef lora = fiddle_argument(graph, fiddle_argument(graph, root, "model"), "model_transform");
    if (!lora.is(ValueKind::dict)) return {};
    return {number(fiddle_argument(graph, lora, "alpha"), "alpha", usual),
            number(fiddle_argument(graph, lora, "dim"), "dim", usual),
            {}};
}

/// NeMo saves B of linear_fc1 as a gate and an up half on each rank, even in a model that has no gate.
void refuse_false_gate(const std::string& module, const Tensor& b, ValueRef model) {
    const ValueRef is_gated = model.find("gated_linear_unit");
    if (!module.ends_with("linear_fc1") || !is_gated.is(ValueKind::boolean) || is_gated.as_boolean()) return;
    std::set<std::int64_t> tops;
    for (const Shard& shard : b.source->shards()) tops.insert(shard.box.origin[b.shape.size() - 2]);
    const ValueRef ranks = model.find("tensor_model_parallel_size");
    if (tops.size() <= 2 && (!ranks.is(ValueKind::integer) || ranks.as_integer() == 1)) return;
    throw Error(ErrorKind::unsupported,
                "gated_linear_unit is false and the adapter was saved with tensor parallelism, so the rows of '{}' are "
                "in another order than the base's. Merge it with NeMo, at the parallelism that it was trained with.",
                b.name);
}

/// The factors' leading axes are those of a stack of layers.
Update update_of(const Factors& factors, double alpha) {
    const Dims& a = factors.a->shape;
    Update update{factors.a->name, nullptr,
                  matrix_product(*factors.a, *factors.b, alpha / static_cast<double>(a[a.size() - 2]))};
    if (factors.magnitude == nullptr) return update;
    if (factors.magnitude->shape != Dims(factors.b->shape.begin(), factors.b->shape.end() - 1)) {
        throw Error(ErrorKind::damaged, "'{}' is {}, which is not one length for each row.", factors.magnitude->name,
                    format_shape(factors.magnitude->shape));
    }
    TensorComposer::AxisMap axes(a.size(), TensorComposer::no_axis);
    std::iota(axes.begin(), axes.end() - 1, 0);
    update.magnitude = arranged(*factors.magnitude, axes);
    return update;
}

Tensor layer_of(const Tensor& stack, std::int64_t layer) {
    return sliced(stack, chunk(Box::whole(stack.shape), 0, layer, stack.shape[0]), 1);
}

Tensor as_stack(const Tensor& layer) {
    TensorComposer::AxisMap axes(layer.shape.size() + 1);
    std::iota(axes.begin(), axes.end(), TensorComposer::no_axis);
    return arranged(layer, axes);
}

/// Either side may have its layers stacked in one tensor, or a tensor for each.
void add_layer(const std::string& name, const Factors& factors, double alpha, BaseWeights& base, Edits& edits) {
    const Dims& a = factors.a->shape;
    Dims shape = factors.b->shape;
    if (a.size() != shape.size() || !std::equal(a.begin(), a.end() - 2, shape.begin()) ||
        a[a.size() - 2] != shape.back()) {
        throw Error(ErrorKind::damaged, "The factors' shapes, {} and {}, do not multiply.", format_shape(a),
                    format_shape(shape));
    }
    shape.back() = a.back();
    Update update = update_of(factors, alpha);
    const auto add = [&](Update one, const Tensor& weight, const Dims& wanted) {
        if (weight.shape != wanted) throw factors.misfit_with(weight.name, weight.shape);
        one.weight = &weight;
        edits.updates.push_back(std::move(one));
    };

    static const RE2 layer_key(R"((.*\blayers)(?:\.(\d{1,9}))?(\..*))");
    std::string before;
    std::string number;
    std::string after;
    if (base.find(name) == nullptr && RE2::FullMatch(name, layer_key, &before, &number, &after)) {
        const Tensor* stack = number.empty() ? nullptr : base.find(before + after);
        if (stack != nullptr && !stack->shape.empty() && std::stoi(number) < stack->shape[0] && !update.magnitude) {
            shape.insert(shape.begin(), stack->shape[0]);
            update.product = {as_stack(update.product.first), as_stack(update.product.second), update.product.scale,
                              Dims(shape.size(), 0)};
            update.product.origin[0] = std::stoi(number);
            add(update, *stack, shape);
            return;
        }
        if (number.empty() && a.size() > 2 && base.find(before + ".0" + after) != nullptr) {
            for (std::int64_t layer = 0; layer < a[0]; ++layer) {
                Update one = update;
                one.product = {layer_of(update.product.first, layer), layer_of(update.product.second, layer),
                               update.product.scale};
                if (update.magnitude) one.magnitude = layer_of(*update.magnitude, layer);
                add(one, base.require(fmt::format("{}.{}{}", before, layer, after)), {shape.begin() + 1, shape.end()});
            }
            return;
        }
    }
    add(update, base.require(name), shape);
}

void refuse_canonical(const Tensor& tensor) {
    if (tensor.name.find(".adapter.adapter_") == std::string::npos) return;
    throw Error(ErrorKind::unsupported,
                "'{}' is part of a CanonicalLoRA, whose separate q, k and v are not in the order of the fused weight. "
                "Export it from NeMo as a PEFT adapter, and merge that.",
                tensor.name);
}

}  // namespace

std::optional<Edits> nemo_edits(const Adapter& adapter, BaseWeights& base) {
    const auto is_own = [](const Tensor& tensor) {
        static const RE2 in_adapter(R"(\.(adapter|lora_)|\.weight_magnitude$)");
        return RE2::FullMatch(tensor.name, nemo_factor_key) && RE2::PartialMatch(tensor.name, in_adapter);
    };
    if (std::ranges::none_of(adapter.checkpoint.tensors, is_own)) return std::nullopt;
    std::ranges::for_each(adapter.checkpoint.tensors, refuse_canonical);
    const Settings settings = settings_of(adapter.checkpoint);
    if (!adapter.alpha && !settings.alpha) {
        throw needs_alpha(
            ErrorKind::usage,
            "the tensors do not hold alpha, and there is no context/model.yaml with a model_transform that does.");
    }
    const double alpha = adapter.alpha.value_or(settings.alpha.value_or(0));

    Edits edits{"NeMo LoRA"};
    std::map<std::string, Factors> layers;
    for (const Tensor& tensor : adapter.checkpoint.tensors) {
        std::string owner;
        std::string part;
        if (!is_own(tensor) || !RE2::FullMatch(tensor.name, nemo_factor_key, &owner, &part)) {
            edits.attempt(tensor.name, [&] { edits.replace(base.require(tensor.name), tensor); });
        } else if (part == "weight_magnitude") {
            layers[module_of(owner)].magnitude = &tensor;
            edits.kind = "NeMo DoRA";
        } else {
            Factors& factors = layers[module_of(owner)];
            (part == "linear_in.weight" || part == "lora_a.weight" ? factors.a : factors.b) = &tensor;
        }
    }
    for (const auto& layer : layers) {
        const Factors& factors = layer.second;
        edits.attempt(factors.any().name, [&] {
            factors.require_pair();
            refuse_false_gate(layer.first, *factors.b, settings.model);
            const std::int64_t rank = factors.b->shape.back();
            if (!adapter.alpha && settings.rank != static_cast<double>(rank)) {
                throw needs_alpha(
                    ErrorKind::damaged,
                    fmt::format("Its rank is {}, but the adapter's settings say {}, so their alpha cannot be trusted.",
                                rank, settings.rank.value_or(0)));
            }
            add_layer(layer.first + ".weight", factors, alpha, base, edits);
        });
    }
    return edits;
}

}  // namespace shardwright::lora
