#include "core/ranks/memory.h"

namespace shardwright::training {

void Copies::add(const StridedCopy& copy, const Memory& from, const Memory& to) {
    if (from.is_on_host() || to.is_on_host() || from.device == to.device) {
        pieces_[(from.is_on_host() ? to : from).device].push_back({copy, from.data, to.data});
        return;
    }
    const Dims strides = c_strides(copy.shape);
    const Device::Buffer between = from.device->allocate(volume(copy.shape) * copy.width);
    from.device->gather({copy.width, copy.shape, copy.from_strides, strides}, from.data, between.get());
    to.device->gather({copy.width, copy.shape, strides, copy.to_strides}, between.get(), to.data);
}

void Copies::finish() const {
    for (const auto& [device, pieces] : pieces_) device->gather_all(pieces);
}

}  // namespace shardwright::training
