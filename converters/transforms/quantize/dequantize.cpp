#include "converters/transforms/quantize/dequantize.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/containers/python_json.h"
#include "converters/transforms/quantize/quantization_config.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/computed.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/engine/tile_reader.h"

namespace shardwright {
namespace {

Tensor from_float8(const QuantizedWeight& pair, const Json& quantization) {
    const Dims block = block_of(pair, quantization);
    TensorComposer::AxisMap axes(block.size(), TensorComposer::no_axis);
    for (std::size_t axis = 0; axis < std::min(block.size(), pair.scales->shape.size()); ++axis) {
        axes[axis] = static_cast<int>(axis);
    }
    Dims counts = pair.scales->shape;
    counts.resize(block.size(), 1);
    TensorComposer scales(pair.scales->dtype, counts);
    scales.place(*pair.scales, Box::whole(pair.scales->shape), Dims(block.size(), 0), axes);
    return scaled(*pair.weight, {std::move(scales).finish(*pair.scales), block});
}

const Tensor& companion(const QuantizedWeight& pair, std::string_view part) {
    const auto found = std::ranges::find_if(pair.companions, [&](const Tensor* tensor) {
        const auto& [names, index] = tensor->quantized_part;
        return (*names)[index].find(part) != std::string::npos;
    });
    if (found != pair.companions.end()) return **found;
    throw Error(ErrorKind::unsupported, "'{0}' is quantised, but there is no '{0}{1}' to say how", pair.weight->name,
                part);
}

/// bitsandbytes keeps a weight's shape and block size as JSON text in a tensor of bytes.
Value state_of(const QuantizedWeight& pair) {
    const Tensor& state = companion(pair, ".quant_state.bitsandbytes__");
    if (state.byte_count() > mebibyte) {
        throw Error(ErrorKind::damaged, "'{}' is too large to be what it says", state.name);
    }
    TileReader reader;
    const auto bytes = reader.read(state, Box::whole(state.shape));
    return parse_python_json({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, state.name);
}

/// The codes are in C order, and each run of `blocksize` has a scale. Double quantisation treats the scales likewise.
Tensor from_four_bits(const QuantizedWeight& pair) {
    const Tensor& packed = *pair.weight;
    if (packed.dtype != DType::uint8 || packed.shape.size() != 2 || packed.shape[1] != 1) {
        throw Error(
            ErrorKind::unsupported,
            "'{}' is {} {}, not the column of bytes that bitsandbytes writes with bnb_4bit_quant_storage=uint8. "
            "Use the model as it was before quantisation.",
            packed.name, name_of(packed.dtype), format_shape(packed.shape));
    }
    const Value state = state_of(pair);
    const ValueRef extents = required_field(state, "shape");
    Dims shape(extents.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = extents[axis].as_integer();

    Tensor scales = *pair.scales;
    if (const ValueRef offset = state.find("nested_offset")) {
        scales = scaled(looked_up(scales, 8, volume(scales.shape), companion(pair, ".nested_quant_map")),
                        {companion(pair, ".nested_absmax"),
                         {required_field(state, "nested_blocksize").as_integer()},
                         static_cast<float>(offset.as_real())});
    }
    const Tensor codes = sliced(permuted(packed, {1, 0}), Box::whole({1, packed.shape[0]}), 1);
    const Tensor levels = looked_up(codes, 4, checked_byte_count(shape, 1), companion(pair, ".quant_map"));
    return unflattened(scaled(levels, {scales, {required_field(state, "blocksize").as_integer()}}), 0, shape);
}

/// Throws for weights that config.json says are quantised, and whose scales were lost or are called something unknown.
void report_unscaled(Checkpoint& checkpoint, const Json& quantization) {
    std::vector<std::string> names;
    for (const Tensor* weight : unscaled_weights(checkpoint)) {
        if (!quantization.is_null() || is_float8(weight->dtype)) names.push_back(weight->name);
    }
    if (names.empty() || find_code(checkpoint.notices, "float8-unscaled") != nullptr) return;
    if (!quantization.is_null()) {
        throw Error(ErrorKind::unsupported,
                    refusal("scales-unknown",
                            "{}: config.json says that the model is quantised, but no scales were found for {}. "
                            "Without them the numbers are wrong.",
                            checkpoint.label, quote_some(names)));
    }
    checkpoint.notices.push_back(
        harm("float8-unscaled",
             "No scales were found for the float8 {}. If there were any, the numbers would be wrong.",
             quote_some(names))
            .about(names));
}

/// Some quantisers also rotate the activations, or round plain weights, in each forward pass.
void require_nothing_left(const Checkpoint& checkpoint, const Json& quantization) {
    const Json& transforms = member_of(quantization, "transform_config");
    const auto left = std::ranges::find_if(
        checkpoint.tensors, [](const Tensor& tensor) { return tensor.name.find("weight_scale") != std::string::npos; });
    const bool has_transforms = transforms.is_object() && !transforms.empty();
    if (quantization.is_null() || (!has_transforms && left == checkpoint.tensors.end())) return;
    throw Error(ErrorKind::unsupported,
                refusal("quantized-cast", "{}: the quantisation cannot be undone whole, because of {}.",
                        checkpoint.label, has_transforms ? "its transform_config" : "the scales '" + left->name + "'"));
}

/// A smoothing scale or an offset in a layer whose codes are gone would no longer be applied.
void require_plain_layers(const Checkpoint& checkpoint, const std::set<std::string>& weights) {
    static const RE2 part("scale|offset|zero|shift|smooth");
    for (const Tensor& tensor : checkpoint.tensors) {
        const std::string& name = tensor.name;
        for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
            const std::string weight = name.substr(0, dot) + ".weight";
            if (!weights.contains(weight) || !RE2::PartialMatch(name.substr(dot), part)) continue;
            if (role_of(tensor) != Role::model) continue;
            throw Error(
                ErrorKind::unsupported,
                refusal("quantized-cast", "{}: the quantisation of '{}' cannot be undone whole, because of '{}'.",
                        checkpoint.label, weight, name));
        }
    }
}

/// The scales of activations and of the key-value cache serve only the quantised model.
bool is_activation_scale(const Tensor& tensor, const std::set<std::string>& owners) {
    static const RE2 pattern(
        R"((.*?)([._](input|output|activation)_(scale|scale_ub|zero_point)|(\.attn)?\.(k|v|kv|q|prob)_scale))");
    std::string owner;
    return RE2::FullMatch(tensor.name, pattern, &owner) && owners.contains(owner);
}

}  // namespace

Tensor real_weight(const QuantizedWeight& pair, const Json& quantization) {
    if (pair.is_bitsandbytes()) return in_context("'" + pair.weight->name + "'", [&] { return from_four_bits(pair); });
    if (pair.is_scaled_float8()) return from_float8(pair, quantization);
    throw Error(
        ErrorKind::unsupported,
        refusal("quantized-cast",
                "'{}' is a quantised {} weight with {} scales in '{}', of a scheme that cannot be undone here. "
                "Only float8 with its usual scales, and bitsandbytes' 4-bit weights, can. Convert it without a "
                "dtype or an adapter, or use the model as it was before quantisation.",
                pair.weight->name, name_of(pair.weight->dtype), name_of(pair.scales->dtype), pair.scales->name));
}

void dequantize(Model& model, DType dtype) {
    Checkpoint& checkpoint = model.checkpoint;
    const std::vector<QuantizedWeight> pairs = quantized_weights(checkpoint);
    if (pairs.empty() && unscaled_weights(checkpoint).empty()) return;
    const Json quantization = quantization_config(model.config.readable_given());
    report_unscaled(checkpoint, quantization);
    if (pairs.empty()) return;
    std::set<std::string> owners;  // Each weight, its module, and the module around that.
    for (const QuantizedWeight& pair : pairs) {
        Tensor real = cast(in_context(checkpoint.label, [&] { return real_weight(pair, quantization); }), dtype);
        real.quantized_with.clear();
        real.quantized_part = {};
        real.origin = {};
        const std::string owner = real.name.substr(0, real.name.rfind('.'));
        owners.insert({real.name, owner, owner.substr(0, owner.rfind('.'))});
        for (Damage& damage : checkpoint.damage) {
            std::ranges::replace(damage.names, pair.scales->name, real.name);
        }
        checkpoint.tensors[static_cast<std::size_t>(pair.weight - checkpoint.tensors.data())] = std::move(real);
    }
    std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) {
        if (tensor.quantized_with.empty() && !is_activation_scale(tensor, owners)) return false;
        omit(checkpoint.omissions, "part of the quantisation, which is undone", tensor.name, Omission::Kind::redundant);
        return true;
    });
    require_nothing_left(checkpoint, quantization);
    require_plain_layers(checkpoint, owners);
    const bool had_config = remove_quantization_config(model);
    checkpoint.notices.push_back(note("dequantised", "Dequantised {}{}.", counted(pairs.size(), "weight"),
                                      had_config ? ", so config.json loses its quantization_config" : ""));
}

}  // namespace shardwright
