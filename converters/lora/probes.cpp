#include "converters/lora/probes.h"

#include <algorithm>
#include <cstring>

#include "core/checkpoint/cast.h"
#include "core/engine/bands.h"
#include "core/engine/tile_reader.h"

namespace shardwright::lora {
namespace {

bool holds_for_each_band(const Dims& shape, const std::function<bool(const Box&)>& test) {
    const Bands bands(Box::whole(shape), 32'768);
    for (std::int64_t i = 0; i < bands.count(); ++i) {
        if (!test(bands[i])) return false;
    }
    return true;
}

}  // namespace

bool have_same_elements(const Tensor& tensor, const Tensor& other) {
    if (tensor.source == other.source) return true;
    const bool are_real = kind_of(tensor.dtype) == NumberKind::floating && kind_of(other.dtype) == NumberKind::floating;
    if (tensor.shape != other.shape || (tensor.dtype != other.dtype && !are_real)) return false;
    const Tensor alike = cast(other, tensor.dtype);
    TileReader left;
    TileReader right;
    return holds_for_each_band(tensor.shape, [&](const Box& box) {
        const auto bytes = left.read(tensor, box);
        return std::memcmp(bytes.data(), right.read(alike, box).data(), bytes.size()) == 0;
    });
}

bool is_all_zeros(const Tensor& tensor) {
    const Tensor floats = cast(tensor, DType::float32);
    TileReader reader;
    return holds_for_each_band(tensor.shape, [&](const Box& box) {
        const auto* values = reinterpret_cast<const float*>(reader.read(floats, box).data());
        return std::all_of(values, values + volume(box.shape), [](float value) { return value == 0; });
    });
}

}  // namespace shardwright::lora
