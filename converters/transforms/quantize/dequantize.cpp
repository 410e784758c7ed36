#include "converters/transforms/quantize/dequantize.h"

#include <algorithm>
#include <set>

#include "converters/containers/python_json.h"
#include "converters/model/config_json.h"
#include "converters/transforms/quantize/pairs.h"
#include "core/base/checked.h"
#include "core/base/units.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/computed.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/engine/tile_reader.h"

namespace shardwright {
namespace {

bool is_float8(DType dtype) {
    return kind_of(dtype) == NumberKind::floating && width_of(dtype) == 1;
}

Tensor from_float8(const QuantizedWeight& pair, ValueRef config) {
    const Dims block = block_of(pair, config);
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
    const auto found = std::ranges::find_if(
        pair.companions, [&](const Tensor* tensor) { return tensor->name.find(part) != std::string::npos; });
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

Tensor real_weight(const QuantizedWeight& pair, ValueRef config) {
    if (pair.is_bitsandbytes()) return in_context("'" + pair.weight->name + "'", [&] { return from_four_bits(pair); });
    if (is_float8(pair.weight->dtype) && kind_of(pair.scales->dtype) == NumberKind::floating) {
        return from_float8(pair, config);
    }
    throw Error(ErrorKind::unsupported,
                "'{}' is a quantised {} weight with {} scales in '{}'. Only float8 and bitsandbytes' 4-bit weights can "
                "be dequantised: use the model as it was before quantisation.",
                pair.weight->name, name_of(pair.weight->dtype), name_of(pair.scales->dtype), pair.scales->name);
}

/// A quantised model may have float8 weights whose scales were lost, or are called something unknown.
void refuse_unpaired(const Checkpoint& checkpoint) {
    const auto lone = std::ranges::find_if(checkpoint.tensors, [](const Tensor& tensor) {
        return is_float8(tensor.dtype) && tensor.quantized_with.empty();
    });
    if (lone == checkpoint.tensors.end()) return;
    if (!is_given(config_json::setting(config_json::read(checkpoint), "quantization_config"))) return;
    throw Error(ErrorKind::unsupported,
                "config.json says that the model is quantised, but '{0}' has no scales beside it, such as "
                "'{0}_scale_inv'. Without them its numbers are wrong.",
                lone->name);
}

}  // namespace

Checkpoint dequantize(Checkpoint checkpoint, DType dtype) {
    in_context(checkpoint.label, [&] { refuse_unpaired(checkpoint); });
    const std::vector<QuantizedWeight> pairs = quantized_weights(checkpoint);
    if (pairs.empty()) return checkpoint;
    const Value config = config_json::read(checkpoint);
    std::set<std::string> input_scales;
    for (const QuantizedWeight& pair : pairs) {
        Tensor real = cast(in_context(checkpoint.label, [&] { return real_weight(pair, config); }), dtype);
        real.quantized_with.clear();
        real.origin = {};
        const std::string module = real.name.substr(0, real.name.rfind('.') + 1);
        input_scales.insert({module + "input_scale", module + "activation_scale"});
        for (Damage& damage : checkpoint.damage) {
            std::ranges::replace(damage.names, pair.scales->name, real.name);
        }
        checkpoint.tensors[static_cast<std::size_t>(pair.weight - checkpoint.tensors.data())] = std::move(real);
    }
    std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) {
        const bool is_spent = !tensor.quantized_with.empty() || input_scales.contains(tensor.name);
        if (is_spent) omit(checkpoint.omissions, "part of the quantisation, which is undone", tensor.name);
        return is_spent;
    });
    const bool had_config = config_json::edit(checkpoint, "quantization_config", std::nullopt);
    checkpoint.notices.push_back(note("dequantised", "Dequantised {}{}.", counted(pairs.size(), "weight"),
                                      had_config ? ", so config.json loses its quantization_config" : ""));
    return checkpoint;
}

}  // namespace shardwright
