#include "gpu/gpus.h"

#include <algorithm>

namespace shardwright::gpu {
namespace {

/// The bus is shared, so more operations at once would gain nothing.
constexpr std::size_t lanes_per_gpu = 4;
constexpr std::int64_t borrowed_chunks = 32;

constexpr std::int64_t largest_pooled = 32 * mebibyte;
constexpr std::int64_t pinned_budget = 192 * mebibyte;

std::vector<int> checked_ordinals(const CudaOptions& options) {
    constexpr std::int64_t step = 4 * kibibyte;
    if (options.gpus.empty()) throw Error(ErrorKind::usage, "a CUDA device needs at least one GPU");
    if (options.chunk_bytes < step || options.chunk_bytes > gibibyte || options.chunk_bytes % step != 0) {
        throw Error(ErrorKind::usage, "chunk_bytes is {}, but must be a multiple of 4 KiB, up to 1 GiB",
                    options.chunk_bytes);
    }
    return options.gpus;
}

}  // namespace

Gpus::Gpus(const CudaOptions& options)
    : ordinals_(checked_ordinals(options)),
      chunk_bytes_(options.chunk_bytes),
      pinned_([gpu = ordinals_.front()](std::int64_t bytes) { return allocate_pinned(gpu, bytes); }, largest_pooled,
              pinned_budget) {
    const std::int64_t budget = borrowed_chunks * chunk_bytes_;
    for (const int gpu : ordinals_) {
        const auto allocate = [gpu](std::int64_t bytes) { return allocate_on_gpu(gpu, bytes); };
        shares_.emplace(gpu, Share{{allocate, budget, budget}, std::vector<Lane>(lanes_per_gpu)});
    }
}

Place Gpus::locate(const void* address) const {
    const Place place = place_of(address);
    if (place.gpu == Place::host || shares_.contains(place.gpu)) return place;
    throw Error(ErrorKind::usage, "the memory lies on GPU {0}, which is not its device's. Use cuda_device({0}).",
                place.gpu);
}

int Gpus::choose(std::initializer_list<const void*> operands) {
    const OnGpu current(ordinals_.front());
    int chosen = Place::host;
    for (const void* operand : operands) {
        const int holder = locate(operand).gpu;
        if (chosen == Place::host) chosen = holder;
    }
    return chosen == Place::host ? next() : chosen;
}

int Gpus::next() {
    return ordinals_[turns_++ % ordinals_.size()];
}

Device::Buffer Gpus::borrow(std::int64_t bytes) {
    return shares_.at(ordinals_[loans_++ % ordinals_.size()]).borrowed.take_within_budget(bytes);
}

Lane Gpus::take_lane(int gpu) {
    std::vector<Lane>& free_lanes = shares_.at(gpu).free_lanes;
    std::unique_lock lock(mutex_);
    lane_returned_.wait(lock, [&] { return !free_lanes.empty(); });
    Lane lane = std::move(free_lanes.back());
    free_lanes.pop_back();
    return lane;
}

void Gpus::return_lane(int gpu, Lane lane) noexcept {
    const std::scoped_lock lock(mutex_);
    shares_.find(gpu)->second.free_lanes.push_back(std::move(lane));
    lane_returned_.notify_all();
}

}  // namespace shardwright::gpu
