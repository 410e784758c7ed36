#include "converters/transforms/lora/probes.h"

#include <cstring>
#include <limits>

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

bool is_within(const Tensor& tensor, float least, float most) {
    const Tensor floats = cast(tensor, DType::float32);
    TileReader reader;
    return holds_for_each_band(tensor.shape, [&](const Box& box) {
        const auto* values = reinterpret_cast<const float*>(reader.read(floats, box).data());
        const std::int64_t count = volume(box.shape);
        int inside = 0;  // Counted, so that the compiler may vectorise it.
        for (std::int64_t i = 0; i < count; ++i) inside += (values[i] >= least ? 1 : 0) & (values[i] <= most ? 1 : 0);
        return inside == count;
    });
}

bool is_all_zeros(const Tensor& tensor) {
    return is_within(tensor, 0, 0);
}

bool is_finite(const Tensor& tensor) {
    constexpr float largest = std::numeric_limits<float>::max();
    return kind_of(tensor.dtype) != NumberKind::floating || is_within(tensor, -largest, largest);
}

}  // namespace shardwright::lora
