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

constexpr std::int64_t max_modules = 1 << 20;

Error too_many_modules(const Checkpoint& checkpoint, const Tensor& tensor) {
    return {ErrorKind::unsupported,
            "{}: '{}' is {}, which brings the layers and experts of all modules to more than {}",
            checkpoint.label,
            tensor.name,
            format_shape(tensor.shape),
            max_modules};
}

Value list_of(ValueRef value) {
    ValueBuilder builder;
    const ValueBuilder::Id list = builder.list({value ? builder.copy(value) : ValueBuilder::none()});
    return std::move(builder).finish(list);
}

/// The tensors that torch_dist stores under one key, by their layer and expert.
using Stack = std::map<Dims, const Tensor*>;

/// Nothing unless the tensors are alike, and fill a grid.
std::optional<Tensor> stacked(const std::string& name, const Stack& stack) {
    Tensor first = *stack.begin()->second;
    Dims shape = stack.rbegin()->first;
    for (std::int64_t& last : shape) ++last;
    if (volume(shape) != std::ssize(stack)) return std::nullopt;
    if (shape.empty()) {
        if (first.name != name) first.rename(name);
        return first;
    }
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

bool has_tensor_ending(const Checkpoint& checkpoint, std::string_view end) {
    return std::ranges::any_of(checkpoint.tensors, [&](const Tensor& tensor) { return tensor.name.ends_with(end); });
}

bool is_hybrid(const Checkpoint& checkpoint) {
    return has_tensor_ending(checkpoint, "decoder.final_norm.weight");
}

/// Whether Megatron looks for each layer under a key of its own.
bool keys_its_layers(const Checkpoint& checkpoint) {
    const ValueRef args = checkpoint.settings.plain();
    const auto varies = [&](const char* name) {
        return args.find(name).is(ValueKind::list) || size_in(args, name).value_or(1) > 1;
    };
    return varies("moe_layer_freq") || varies("linear_attention_freq") || is_hybrid(checkpoint) ||
           flag_in(args, "hetereogenous_dist_checkpoint") == true || flag_in(args, "heterogeneous_block_specs") == true;
}

/// A vision tower has a config of its own, and layers of one kind.
bool is_block_stacked(std::string_view block, bool stacks_layers) {
    return block == "vision_model.decoder.layers." ||
           (stacks_layers && (block == "decoder.layers." || block == "language_model.decoder.layers."));
}

/// The checkpoint's tensors under the keys of torch_dist. Nothing if those that share a key do not make a stack.
std::optional<std::vector<Tensor>> under_dist_keys(const Checkpoint& checkpoint, bool stacks_layers) {
    // Latent attention keeps the names of its norms in either spec.
    const bool has_separate_norms = has_tensor_ending(checkpoint, ".input_layernorm.weight") &&
                                    has_tensor_ending(checkpoint, ".linear_qkv.weight") &&
                                    !has_tensor_ending(checkpoint, ".layer_norm_weight");
    std::map<std::string, Stack> stacks;
    std::vector<Tensor> tensors;
    std::map<std::string, std::string> blocks;  // Of the stacks of layers.
    std::map<std::string, std::set<std::int64_t>> last_layers;
    for (const Tensor& tensor : checkpoint.tensors) {
        const ParameterName name = ParameterName::parse(tensor.name, has_separate_norms);
        const bool is_stacked = is_block_stacked(name.block, stacks_layers);
        if (role_of(tensor) != Role::model || tensor.name.ends_with("_extra_state") ||
            (!is_stacked && !name.expert && !has_separate_norms)) {
            tensors.push_back(tensor);
            continue;
        }
        Dims place = is_stacked ? Dims{name.layer} : Dims{};
        if (name.expert) place.push_back(*name.expert);
        const std::string layer = is_stacked || name.block.empty() ? "" : fmt::format("{}.", name.layer);
        stacks[name.block + layer + name.key][place] = &tensor;
        if (is_stacked) blocks[name.block + name.key] = name.block;
    }
    for (const auto& [name, stack] : stacks) {
        std::optional<Tensor> tensor = stacked(name, stack);
        if (!tensor) return std::nullopt;
        if (const auto block = blocks.find(name); block != blocks.end()) {
            std::set<std::int64_t>& lasts = last_layers[block->second];
            lasts.insert(stack.rbegin()->first.front());
            if (lasts.size() > 1) return std::nullopt;
        }
        tensors.push_back(std::move(*tensor));
    }
    if (!stacks.empty()) std::ranges::stable_sort(tensors, {}, &Tensor::position);
    return tensors;
}

/// Every index of an array of the shape `grid`, which has at most two axes.
std::vector<Dims> places_in(const Dims& grid) {
    std::vector<Dims> places;
    places.reserve(volume(grid));
    for (std::int64_t i = 0; i < volume(grid); ++i) {
        places.push_back(grid.size() == 2 ? Dims{i / grid[1], i % grid[1]} : Dims(grid.size(), i));
    }
    return places;
}

/// The module of `tensor` if that has extra state, and how many of the tensor's axes are the module's own.
std::optional<std::pair<std::string, std::size_t>> module_with_state(const Tensor& tensor, bool has_all_modules) {
    static const RE2 linear(
        R"((.*(?:(?:\.layers\.|merger|vision_projection).*(?:linear_\w+|(?:in|out|eh)_proj)|project(?:or|ion)\.proj))\.weight(?:_w|\.\w+)?)");
    static const RE2 norm(R"((.*(?:layernorm|\.(?:final_|out_|k_|patch_|mm_soft_embed_|e|h)norm|\.ln_post))\.weight)");
    static const RE2 attention(R"((.*\.core_attention)\.softmax_offset)");
    std::string module;
    if (role_of(tensor) != Role::model || tensor.name.find(".adapter.") != std::string::npos) return std::nullopt;
    if (RE2::FullMatch(tensor.name, linear, &module)) return std::pair(module, std::size_t{2});
    if (has_all_modules &&
        (RE2::FullMatch(tensor.name, norm, &module) || RE2::FullMatch(tensor.name, attention, &module))) {
        return std::pair(module, std::size_t{1});
    }
    return std::nullopt;
}

}  // namespace

bool is_object_name(std::string_view name) {
    static const RE2 piece(R"(/shard_[\d.]*_[\d.]*$)");
    return RE2::PartialMatch(name, piece);
}

bool has_megatrons_names(const Checkpoint& checkpoint) {
    static const RE2 key(
        R"((^|\.)(embedding\.word_embeddings\.|output_layer\.|(de|en)coder\.(final_(layer)?norm\.|layers\..*linear_)))");
    return std::ranges::any_of(checkpoint.tensors,
                               [](const Tensor& tensor) { return RE2::PartialMatch(tensor.name, key); });
}

void strip_model_prefix(Checkpoint& checkpoint) {
    static const RE2 prefix(
        R"(^((?:.*optimizer\.state\.\w+\.)?)(?:state_dict\.)?(?:module\.|model\.)+(embedding|decoder|encoder|output_layer|mtp|language_model|vision_model)\.)");
    const auto strip = [](Entry& entry) {
        if (RE2::Replace(&entry.name, prefix, R"(\1\2.)")) entry.path.clear();
    };
    std::ranges::for_each(checkpoint.tensors, strip);
    std::ranges::for_each(checkpoint.items, strip);
}

void stack_layers(Checkpoint& checkpoint) {
    auto tensors = keys_its_layers(checkpoint) ? std::nullopt : under_dist_keys(checkpoint, true);
    if (!tensors) tensors = under_dist_keys(checkpoint, false);
    if (!tensors) return;
    if (tensors->size() != checkpoint.tensors.size()) {
        checkpoint.notices.push_back(
            note("layers-stacked", "The numbered layers or experts are stacked, as torch_dist has them."));
    }
    checkpoint.tensors = std::move(*tensors);
}

void unstack_layers(Checkpoint& checkpoint, const LayerSpec& spec) {
    static const RE2 in_layer(R"(((?:.*\.)?(?:decoder|mtp)\.layers\.)(\d+\.(?:transformer_layer\.)?)?(.*))");
    std::vector<Tensor> tensors;
    for (const Tensor& tensor : checkpoint.tensors) {
        std::string block;
        std::string layer;
        std::string key;
        const bool is_in_layer = RE2::FullMatch(tensor.name, in_layer, &block, &layer, &key);
        const bool has_experts = key.find(".experts.experts.") != std::string::npos;
        const std::size_t axes = (layer.empty() ? 1U : 0U) + (has_experts ? 1U : 0U);
        if (!is_in_layer || role_of(tensor) != Role::model || tensor.shape.size() <= axes) {
            tensors.push_back(tensor);
            continue;
        }
        const Dims grid(tensor.shape.begin(), tensor.shape.begin() + static_cast<std::ptrdiff_t>(axes));
        if (volume(grid) > max_modules) throw too_many_modules(checkpoint, tensor);
        for (const Dims& place : places_in(grid)) {
            Box part = Box::whole(tensor.shape);
            std::ranges::copy(place, part.origin.begin());
            std::fill_n(part.shape.begin(), axes, 1);
            Tensor& piece = tensors.emplace_back(axes == 0 ? tensor : sliced(tensor, part, axes));
            piece.rename(block + (layer.empty() ? fmt::format("{}.", place.front()) : layer) +
                         local_key(key, has_experts ? std::optional(place.back()) : std::nullopt, spec));
        }
    }
    checkpoint.tensors = std::move(tensors);
}

void add_extra_states(Checkpoint& checkpoint) {
    std::set<std::string> objects;
    for (const Item& item : checkpoint.items) {
        if (item.name.find("._extra_state/") != std::string::npos) {
            objects.insert(item.name.substr(0, item.name.find('/')));
        }
    }
    // Transformer Engine's norms have extra state too. A save that has any shows which of its modules do.
    const bool has_all_modules = objects.empty() && is_for_transformer_engine(checkpoint);
    const Value none = list_of({});
    std::int64_t room = max_modules;
    const auto add = [&](const std::string& module, Dims grid, const Tensor& tensor) {
        if (!objects.insert(module + "._extra_state").second) return;
        if (grid.empty()) grid = {1};
        if (volume(grid) > room) throw too_many_modules(checkpoint, tensor);
        room -= volume(grid);
        for (const Dims& place : places_in(grid)) {
            std::string name =
                fmt::format("{}._extra_state/shard_{}_{}", module, fmt::join(place, "."), fmt::join(grid, "."));
            checkpoint.items.push_back(make_item({std::move(name), {}, tensor.position}, none));
        }
    };
    for (const Tensor& tensor : checkpoint.tensors) {
        // A HybridModel, unlike a GPTModel, asks for that of its output layer, even if the weight is tied.
        constexpr std::string_view last_norm = "decoder.final_norm.weight";
        if (tensor.name.ends_with(last_norm) && role_of(tensor) == Role::model) {
            add(tensor.name.substr(0, tensor.name.size() - last_norm.size()) + "output_layer", {}, tensor);
        }
        const auto found = module_with_state(tensor, has_all_modules);
        if (!found || tensor.shape.size() < found->second || tensor.shape.size() > found->second + 2) continue;
        // There is a piece for each stacked layer and expert.
        add(found->first, Dims(tensor.shape.begin(), tensor.shape.end() - static_cast<std::ptrdiff_t>(found->second)),
            tensor);
    }
}

void wrap_zarr_objects(Checkpoint& checkpoint) {
    for (Item& item : checkpoint.items) {
        if (is_object_name(item.name) && !item.archive) item = make_item(item, list_of(item.load()));
    }
}

}  // namespace shardwright::megatron
