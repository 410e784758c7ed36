#include "gpu/pipeline.h"

#include <algorithm>

namespace shardwright::gpu {

Pipeline::Pipeline(Gpus& gpus, int gpu) : gpus_(gpus), gpu_(gpu), current_(gpu), lane_(gpus.take_lane(gpu)) {}

Pipeline::~Pipeline() {
    for (Slot& slot : lane_) slot.abandon();
    gpus_.return_lane(gpu_, std::move(lane_));
}

void Pipeline::deliver_latest() {
    if (begun_ > 0) lane_[(begun_ - 1) % depth].deliver();
}

Slot& Pipeline::next() {
    deliver_latest();
    lane_.reserve(depth);  // Sequels refer to their slots, which therefore must not move.
    if (begun_ % depth == lane_.size()) lane_.emplace_back(gpu_, gpus_.chunk_bytes(), gpus_.pinned());
    Slot& slot = lane_[begun_++ % depth];
    slot.finish();
    return slot;
}

void Pipeline::finish() {
    deliver_latest();
    for (std::size_t chunk = begun_ - std::min(begun_, depth); chunk < begun_; ++chunk) lane_[chunk % depth].finish();
}

void for_each_chunk(Gpus& gpus, std::initializer_list<const void*> operands, std::int64_t count, std::int64_t width,
                    const std::function<void(Slot&, std::int64_t, std::int64_t)>& queue) {
    if (count == 0) return;
    Pipeline pipeline(gpus, gpus.choose(operands));
    const std::int64_t length = gpus.chunk_bytes() / width;
    for (std::int64_t first = 0; first < count; first += length) {
        queue(pipeline.next(), first, std::min(length, count - first));
    }
    pipeline.finish();
}

}  // namespace shardwright::gpu
