#include "converters/transforms/quantize/pairs.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "converters/model/config_json.h"
#include "core/base/checked.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

/// How the names of a weight and its scales end.
struct Endings {
    std::string_view weight;
    std::string_view scales;
};

constexpr auto endings =
    std::to_array<Endings>({{"", "_scale_inv"}, {"", "_scale"}, {"", ".absmax"}, {".weight", ".scale"}});

constexpr auto bitsandbytes_companions =
    std::to_array<std::string_view>({".quant_map", ".nested_absmax", ".nested_quant_map",
                                     ".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4"});

std::string with_ending(std::string_view name, std::string_view old_ending, std::string_view new_ending) {
    return std::string(name.substr(0, name.size() - old_ending.size())).append(new_ending);
}

/// Of a quantised weight, what the files call it. Otherwise "".
std::string name_in_files(const Tensor& tensor) {
    for (const Endings& pair : endings) {
        if (tensor.quantized_with.ends_with(pair.scales)) {
            return with_ending(tensor.quantized_with, pair.scales, pair.weight);
        }
    }
    return "";
}

bool is_companion(const Tensor& tensor) {
    return std::ranges::any_of(bitsandbytes_companions, [&](auto ending) { return tensor.name.ends_with(ending); });
}

Error parted(const Checkpoint& checkpoint, const std::string& kept, const std::string& lost) {
    return {ErrorKind::usage,
            "{}: '{}' is kept without '{}', but a quantised weight and its scales mean nothing apart. Select both; "
            "--dtype bfloat16 then makes one tensor of them.",
            checkpoint.label, kept, lost};
}

/// By what the files call their weights.
std::multimap<std::string, std::string> omitted_companions(const Checkpoint& checkpoint) {
    std::multimap<std::string, std::string> found;
    for (const Omission& omission : checkpoint.omissions) {
        for (const std::string& name : omission.names) {
            for (const std::string_view ending : bitsandbytes_companions) {
                if (name.ends_with(ending)) found.emplace(with_ending(name, ending, ""), name);
            }
        }
    }
    return found;
}

/// Where the different quantisers record it.
ValueRef recorded_block(ValueRef config) {
    const ValueRef quantization = config_json::setting(config, "quantization_config");
    if (const ValueRef block = quantization.find("weight_block_size"); block.is(ValueKind::list)) return block;
    const ValueRef groups = quantization.find("config_groups");
    for (std::size_t i = 0; groups.is(ValueKind::dict) && i < groups.size(); ++i) {
        const ValueRef block = groups[i].find("weights").find("block_structure");
        if (block.is(ValueKind::list)) return block;
    }
    return {};
}

/// 0 if it cannot be told.
std::int64_t block_extent(std::int64_t length, std::int64_t count, std::int64_t recorded) {
    constexpr std::int64_t usual = 128;
    if (recorded > 0 && divide_up(length, recorded) == count) return recorded;
    if (count == 1) return std::max<std::int64_t>(length, 1);
    if (count == length) return 1;
    return recorded == 0 && length % usual == 0 && length / usual == count ? usual : 0;
}

std::set<std::int64_t> cuts_along(const auto& shards, std::size_t axis) {
    std::set<std::int64_t> cuts;
    for (const auto& shard : shards) {
        if (volume(shard.box.shape) > 0 && shard.box.origin[axis] > 0) cuts.insert(shard.box.origin[axis]);
    }
    return cuts;
}

/// Whether the scales are cut where the weight is. Throws at a new cut inside a block.
bool check_cuts(const Checkpoint& checkpoint, const Plan& plan, const QuantizedWeight& pair, ValueRef config) {
    const auto planned = [&](const Tensor* tensor) -> const auto& {
        return plan.tensors[static_cast<std::size_t>(tensor - checkpoint.tensors.data())];
    };
    const Tensor& weight = *pair.weight;
    bool is_cut_alike = true;
    for (std::size_t axis = 0; axis < weight.shape.size(); ++axis) {
        const std::set<std::int64_t> cuts = cuts_along(planned(pair.weight), axis);
        if (std::ranges::includes(cuts_along(weight.source->shards(), axis), cuts)) continue;
        if (pair.is_bitsandbytes()) {
            throw Error(ErrorKind::usage,
                        "{}: the layout cuts '{}', whose packed 4-bit codes mean nothing in parts. Dequantise with "
                        "--dtype bfloat16.",
                        checkpoint.label, weight.name);
        }
        const std::int64_t block = block_of(pair, config)[axis];
        if (block >= weight.shape[axis]) continue;  // Every part has the same scale.
        std::set<std::int64_t> wanted;
        for (const std::int64_t cut : cuts) {
            wanted.insert(cut / block);
            if (cut % block == 0) continue;
            throw Error(ErrorKind::usage,
                        "{}: the layout cuts '{}' at {} on axis {}, inside a block of {} that shares one of the scales "
                        "in '{}'. Choose a layout that cuts between blocks, or dequantise with --dtype bfloat16.",
                        checkpoint.label, weight.name, cut, axis, block, pair.scales->name);
        }
        is_cut_alike =
            is_cut_alike && axis < pair.scales->shape.size() && wanted == cuts_along(planned(pair.scales), axis);
    }
    return is_cut_alike;
}

}  // namespace

void pair_quantized_tensors(Checkpoint& checkpoint) {
    std::unordered_map<std::string_view, Tensor*> by_name;
    for (Tensor& tensor : checkpoint.tensors) by_name[tensor.name] = &tensor;
    for (Tensor& scales : checkpoint.tensors) {
        for (const Endings& pair : endings) {
            if (!scales.name.ends_with(pair.scales)) continue;
            const auto found = by_name.find(with_ending(scales.name, pair.scales, pair.weight));
            // bitsandbytes may pack its codes into any dtype.
            const bool is_bitsandbytes = pair.scales == ".absmax";
            if (found == by_name.end() || (width_of(found->second->dtype) != 1 && !is_bitsandbytes)) continue;
            Tensor& weight = *found->second;
            weight.quantized_with = scales.name;
            scales.quantized_with = weight.name;
            for (const std::string_view ending : bitsandbytes_companions) {
                const auto companion = by_name.find(weight.name + std::string(ending));
                if (companion != by_name.end()) companion->second->quantized_with = weight.name;
            }
        }
    }
}

std::vector<QuantizedWeight> quantized_weights(const Checkpoint& checkpoint) {
    std::vector<QuantizedWeight> pairs;
    std::map<std::string, std::size_t> places;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (std::string name = name_in_files(tensor); !name.empty()) {
            places.emplace(std::move(name), pairs.size());
            pairs.push_back({&tensor, nullptr, {}});
        }
    }
    for (const Tensor& tensor : checkpoint.tensors) {
        if (tensor.quantized_with.empty() || !name_in_files(tensor).empty()) continue;
        const auto place = places.find(tensor.quantized_with);
        if (place == places.end()) throw parted(checkpoint, tensor.name, tensor.quantized_with);
        QuantizedWeight& pair = pairs[place->second];
        if (is_companion(tensor)) {
            pair.companions.push_back(&tensor);
        } else {
            pair.scales = &tensor;
        }
    }
    for (const QuantizedWeight& pair : pairs) {
        if (pair.scales == nullptr) throw parted(checkpoint, pair.weight->name, pair.weight->quantized_with);
    }
    for (const auto& [weight, companion] : omitted_companions(checkpoint)) {
        if (places.contains(weight)) throw parted(checkpoint, pairs[places[weight]].weight->name, companion);
    }
    return pairs;
}

Dims block_of(const QuantizedWeight& pair, ValueRef config) {
    const Dims& shape = pair.weight->shape;
    Dims counts = pair.scales->shape;
    const bool has_too_many_axes = counts.size() > shape.size() && volume(counts) != 1;
    counts.resize(shape.size(), 1);  // One scale in all, or one for each row.

    const ValueRef recorded = recorded_block(config);
    Dims block(shape.size(), 0);
    for (std::size_t axis = 0; axis < shape.size() && !has_too_many_axes; ++axis) {
        const std::size_t from_end = shape.size() - axis;
        const bool is_recorded = recorded && from_end <= recorded.size();
        const auto extent = [&] { return recorded[recorded.size() - from_end].as_integer(); };
        block[axis] = block_extent(shape[axis], counts[axis],
                                   is_recorded ? in_context("the block size in config.json", extent) : 0);
    }
    if (!block.empty() && std::ranges::count(block, 0) == 0) return block;
    throw Error(ErrorKind::unsupported,
                "cannot tell which of the {} scales in '{}' belong to which part of '{}' ({}): {}",
                format_shape(pair.scales->shape), pair.scales->name, pair.weight->name, format_shape(shape),
                recorded ? fmt::format("config.json has blocks of {}, which do not fit.", describe(recorded))
                         : "open its folder, with a config.json that has quantization_config.weight_block_size.");
}

Diagnostics check_quantized_plan(const Checkpoint& checkpoint, const Plan& plan) {
    const std::vector<QuantizedWeight> pairs = quantized_weights(checkpoint);
    if (pairs.empty()) return {};
    const Value config = config_json::read(checkpoint);
    std::vector<std::string> unlike;
    for (const QuantizedWeight& pair : pairs) {
        if (!check_cuts(checkpoint, plan, pair, config)) unlike.push_back(pair.scales->name);
    }
    if (unlike.empty()) return {};
    return {warning("scales-cut-otherwise",
                    "The scales {} are not cut as their weights are, so a rank must load them whole and take its "
                    "own part. --rules can cut them alike.",
                    quote_some(unlike))};
}

}  // namespace shardwright
