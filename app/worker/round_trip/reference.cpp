#include "app/worker/round_trip/reference.h"

#include <algorithm>

#include "app/launch/round_trip/synthetic.h"
#include "core/base/parallel.h"

namespace shardwright::worker {
namespace {

constexpr std::int64_t stretch_bytes = mebibyte;

/// Cuts `box` into stretches of its C order.
void add_bands(const Box& box, std::size_t axis, std::int64_t most, std::vector<Box>& bands) {
    if (volume(box.shape) <= most) return bands.push_back(box);
    const std::int64_t rows = std::max<std::int64_t>(1, most / (volume(box.shape) / box.shape[axis]));
    for (std::int64_t first = 0; first < box.shape[axis]; first += rows) {
        Box band = box;
        band.origin[axis] += first;
        band.shape[axis] = std::min(rows, box.shape[axis] - first);
        add_bands(band, axis + 1, most, bands);
    }
}

void for_stretches(std::int64_t begin, std::int64_t end, std::byte value,
                   const std::function<void(std::int64_t, std::span<const std::byte>)>& consume) {
    const std::vector<std::byte> bytes(std::min(stretch_bytes, end - begin), value);
    for (; begin < end; begin += stretch_bytes) {
        consume(begin, std::span(bytes).first(std::min(stretch_bytes, end - begin)));
    }
}

}  // namespace

void ReferenceState::stream(const std::string& stage, std::span<const ReferencePart> parts,
                            const Consumer& consume) const {
    std::vector<TensorJob> jobs;
    std::vector<std::size_t> part_of_job;
    for (std::size_t i = 0; i < parts.size(); ++i) {
        const Tensor& tensor = model_.tensors[parts[i].tensor];
        const std::optional<Box> real = intersect(parts[i].box, Box::whole(tensor.shape));
        for_stretches(real ? volume(real->shape) * width_of(tensor.dtype) : 0, parts[i].memory.size, std::byte{0},
                      [&](std::int64_t offset, std::span<const std::byte> zeros) { consume(i, offset, zeros); });
        if (!real) continue;
        jobs.push_back({.tensor = &tensor, .box = real});
        part_of_job.push_back(i);
    }
    const auto pass_on = [&](std::size_t job, const Box& band, std::span<const std::byte> bytes) {
        const Box& box = parts[part_of_job[job]].box;
        const std::int64_t first = offset_of(band.origin, box.origin, c_strides(box.shape));
        consume(part_of_job[job], first * width_of(jobs[job].tensor->dtype), bytes);
    };
    if (!model_.tensors.front().source) return stream_formula(stage, jobs, pass_on);
    engine_.run(stage, jobs, [&](const Tile& tile) { pass_on(tile.job, tile.box, tile.bytes); });
}

void ReferenceState::stream_formula(
    const std::string& stage, std::span<const TensorJob> jobs,
    const std::function<void(std::size_t, const Box&, std::span<const std::byte>)>& consume) const {
    std::vector<Box> bands;
    std::vector<std::size_t> job_of_band;
    std::int64_t total = 0;
    for (std::size_t i = 0; i < jobs.size(); ++i) {
        const Box box = jobs[i].box.value_or(Box{});
        const std::int64_t width = width_of(jobs[i].tensor->dtype);
        add_bands(box, 0, stretch_bytes / width, bands);
        job_of_band.resize(bands.size(), i);
        total += volume(box.shape) * width;
    }
    engine_.progress().begin(stage, total);
    parallel_for(bands.size(), engine_.threads(), [&](std::size_t i) {
        thread_local std::vector<std::byte> buffer(stretch_bytes);
        const Tensor& tensor = *jobs[job_of_band[i]].tensor;
        const std::int64_t size = volume(bands[i].shape) * width_of(tensor.dtype);
        launch::synthesize(tensor, bands[i], seed_, buffer.data());
        consume(job_of_band[i], bands[i], std::span(buffer).first(size));
        engine_.progress().advance(size);
    });
}

void fill(const training::Memory& memory, std::byte value) {
    for_stretches(0, memory.size, value, [&](std::int64_t offset, std::span<const std::byte> bytes) {
        memory.part(offset, std::ssize(bytes)).copy_from_host(bytes.data());
    });
}

}  // namespace shardwright::worker
