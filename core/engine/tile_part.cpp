#include "core/engine/tile_part.h"

#include "core/engine/device.h"

namespace shardwright {

const std::byte* consecutive(const Device& device, const Tile& tile, const Box& part, std::int64_t width) {
    const Dims strides = c_strides(tile.box.shape);
    const std::byte* first = tile.bytes.data() + offset_of(part.origin, tile.box.origin, strides) * width;
    if (is_c_order(part.shape, strides)) return first;
    std::byte* gathered = tile.scratch.take(volume(part.shape) * width).data();
    device.gather({width, part.shape, strides, c_strides(part.shape)}, first, gathered);
    return gathered;
}

}  // namespace shardwright
