#include "converters/formats/megatron/dist_names.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/parameter_names.h"
#include "core/base/error.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::megatron {
namespace {

constexpr std::int64_t max_extra_states = 1 << 20;

Value list_of(ValueRef value) {
    ValueBuilder builder;
    const ValueBuilder::Id list = builder.list({value ? builder.copy(value) : ValueBuilder::none()});
    return std::move(builder).finish(list);
}

/// The tensors that torch_dist stores under one key, by their layer and expert.
using Stack = std::map<Dims, const Tensor*>;

/// Nothing unless the tensors are alike, and fill a grid of `layers`.
std::optional<Tensor> stacked(const std::string& name, const Stack& stack, std::int64_t layers) {
    const Tensor& first = *stack.begin()->second;
    Dims shape = stack.rbegin()->first;
    for (std::int64_t& last : shape) ++last;
    if (shape.front() != layers || volume(shape) != std::ssize(stack)) return std::nullopt;
    shape.insert(shape.end(), first.shape.begin(), first.shape.end());
    TensorComposer composer(first.dtype, shape);
    for (const auto& [place, tensor] : stack) {
        if (tensor->dtype != first.dtype || tensor->shape != first.shape) return std::nullopt;
        Dims origin = place;
        origin.resize(shape.size());
        composer.place(*tensor, Box::whole(tensor->shape), origin);
    }
    return std::move(composer).finish({name, {}, first.position});
}

}  // namespace

bool is_object_name(std::string_view name) {
    static const RE2 piece(R"(/shard_[\d.]*_[\d.]*$)");
    return RE2::PartialMatch(name, piece);
}

bool has_megatrons_names(const Checkpoint& checkpoint) {
    static const RE2 key(
        R"((^|\.)(embedding\.word_embeddings\.|output_layer\.|(de|en)coder\.(final_layernorm\.|layers\..*linear_)))");
    return std::ranges::any_of(checkpoint.tensors,
                               [](const Tensor& tensor) { return RE2::PartialMatch(tensor.name, key); });
}

void strip_model_prefix(Checkpoint& checkpoint) {
    static const RE2 prefix(
        R"(^((?:.*optimizer\.state\.\w+\.)?)(?:state_dict\.)?(?:module\.|model\.)+(embedding|decoder|encoder|output_layer|mtp)\.)");
    const auto strip = [](Entry& entry) {
        if (RE2::Replace(&entry.name, prefix, R"(\1\2.)")) entry.path.clear();
    };
    std::ranges::for_each(checkpoint.tensors, strip);
    std::ranges::for_each(checkpoint.items, strip);
}

void stack_layers(Checkpoint& checkpoint) {
    const ValueRef frequency = checkpoint.settings.plain().find("moe_layer_freq");
    if (frequency.is(ValueKind::list) || size_in(checkpoint.settings, "moe_layer_freq").value_or(1) > 1) return;
    const bool has_separate_norms = std::ranges::any_of(
        checkpoint.tensors, [](const Tensor& tensor) { return tensor.name.ends_with(".input_layernorm.weight"); });
    std::map<std::string, Stack> stacks;
    std::vector<Tensor> tensors;
    std::int64_t layers = 0;
    for (const Tensor& tensor : checkpoint.tensors) {
        const ParameterName name = ParameterName::parse(tensor.name, has_separate_norms);
        if (name.block != "decoder.layers." || tensor.name.ends_with("_extra_state")) {
            tensors.push_back(tensor);
            continue;
        }
        stacks[name.block + name.key][name.expert ? Dims{name.layer, *name.expert} : Dims{name.layer}] = &tensor;
        layers = std::max(layers, name.layer + 1);
    }
    if (stacks.empty()) return;
    for (const auto& [name, stack] : stacks) {
        std::optional<Tensor> tensor = stacked(name, stack, layers);
        if (!tensor) return;
        tensors.push_back(std::move(*tensor));
    }
    std::ranges::stable_sort(tensors, {}, &Tensor::position);
    checkpoint.tensors = std::move(tensors);
    checkpoint.notices.push_back(
        note("layers-stacked", "The numbered layers are stacked, under the names that torch_dist has for them."));
}

void add_extra_states(Checkpoint& checkpoint) {
    static const RE2 linear(R"((.*\.layers\..*linear_\w+)\.weight(?:_w)?)");
    std::set<std::string> objects;
    for (const Item& item : checkpoint.items) objects.insert(item.name.substr(0, item.name.find("/shard_")));
    const Value none = list_of({});
    std::int64_t room = max_extra_states;
    for (const Tensor& tensor : checkpoint.tensors) {
        std::string module;
        if (tensor.shape.size() < 2 || tensor.shape.size() > 4 || role_of(tensor) != Role::model ||
            !RE2::FullMatch(tensor.name, linear, &module) || module.find(".adapter.") != std::string::npos ||
            !objects.insert(module + "._extra_state").second) {
            continue;
        }
        // There is a piece for each stacked layer and expert.
        const Dims grid = tensor.shape.size() == 2 ? Dims{1} : Dims(tensor.shape.begin(), tensor.shape.end() - 2);
        if (volume(grid) > room) {
            throw Error(ErrorKind::unsupported,
                        "{}: '{}' is {}, which brings the layers and experts of all modules to more than {}",
                        checkpoint.label, tensor.name, format_shape(tensor.shape), max_extra_states);
        }
        room -= volume(grid);
        for (std::int64_t piece = 0; piece < volume(grid); ++piece) {
            const Dims place = grid.size() == 1 ? Dims{piece} : Dims{piece / grid[1], piece % grid[1]};
            std::string name =
                fmt::format("{}._extra_state/shard_{}_{}", module, fmt::join(place, "."), fmt::join(grid, "."));
            checkpoint.items.push_back(make_item({std::move(name), {}, tensor.position}, none));
        }
    }
}

void wrap_zarr_objects(Checkpoint& checkpoint) {
    for (Item& item : checkpoint.items) {
        if (is_object_name(item.name) && !item.archive) item = make_item(item, list_of(item.load()));
    }
}

}  // namespace shardwright::megatron
