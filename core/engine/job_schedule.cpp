#include "core/engine/job_schedule.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/checkpoint/tile_program.h"
#include "core/engine/device.h"

namespace shardwright {
namespace {

/// The bytes of buffer that an element takes between the file and the consumer.
std::int64_t footprint_of(const Tensor& tensor, const Box& box) {
    return tensor.source->lower({box.origin, Dims(box.axes(), 1)}).footprint();
}

/// A source may look at a shard that the job does not need. If the job does need it, the reading reports the damage.
AccessPattern pattern_of(const Tensor& tensor) {
    try {
        return tensor.source->access_pattern();
    } catch (const Error&) {
        return {};
    }
}

/// How many shards lie side by side in the first row of the tensor.
std::int64_t fan_in(const Tensor& tensor) {
    return std::ranges::count_if(tensor.source->shards(), starts_in_first_row, &Shard::box);
}

/// How many shards are begun and not finished while one index of the first axis is read.
std::int64_t shards_in_first_slab(const Tensor& tensor) {
    return std::ranges::count_if(tensor.source->shards(), [](const Shard& shard) { return shard.box.origin[0] == 0; });
}

}  // namespace

Box box_of(const TensorJob& job) {
    return job.box.value_or(Box::whole(job.tensor->shape));
}

std::vector<SmallShards> small_shards_of(const TensorJob& job) {
    const Box box = box_of(job);
    std::vector<SmallShards> both;
    if (!lies_inside(box, job.tensor->shape)) return both;  // The reading refuses it.
    both.emplace_back(*job.tensor, box);
    if (job.twin != nullptr && job.twin->shape == job.tensor->shape) both.emplace_back(*job.twin, box);
    return both;
}

/// This may read headers.
Engine::Schedule Engine::schedule_for(const TensorJob& job) const {
    const Tensor& tensor = *job.tensor;
    const Box box = box_of(job);
    if (volume(box.shape) == 0) return {};
    return in_entry(tensor.name, [&] {
        const Tensor& twin = job.twin != nullptr ? *job.twin : tensor;
        const AccessPattern own = pattern_of(tensor);
        const AccessPattern other = pattern_of(twin);
        const AccessPattern pattern{own.wants_large_tiles || other.wants_large_tiles,
                                    own.is_sequential || other.is_sequential};
        const std::int64_t wanted =
            std::max({usual_tile_bytes, device_.least_worthwhile_tile(),
                      std::max({job.fan_out, fan_in(tensor), fan_in(twin)}) * least_transfer_bytes});
        const std::int64_t bytes = pattern.wants_large_tiles ? max_tile_bytes_ : std::min(wanted, max_tile_bytes_);
        const std::int64_t footprint = std::max(footprint_of(tensor, box), footprint_of(twin, box));
        const Bands bands(box, bytes / footprint);
        return Schedule{bands, std::min(volume(box.shape), bytes / footprint) * footprint,
                        job.is_ordered || pattern.is_sequential,
                        pattern.is_sequential && bands.count() > 1
                            ? std::max(shards_in_first_slab(tensor), shards_in_first_slab(twin))
                            : 0};
    });
}

}  // namespace shardwright
