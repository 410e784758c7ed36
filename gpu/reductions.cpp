#include "gpu/reductions.h"

#include <algorithm>

#include "core/base/checked.h"
#include "core/tensor/precision.h"
#include "gpu/pipeline.h"

namespace shardwright::gpu {
namespace {

bool has_kernels(DType dtype) {
    return dtype == DType::float32 || (width_of(dtype) <= 2 && kind_of(dtype) != NumberKind::packed);
}

Numbers on_gpu(Slot& slot, Elements elements, std::int64_t count) {
    return {elements.dtype, slot.input(elements.data, count * width_of(elements.dtype))};
}

/// The host may read the result in a sequel of the slot.
Elements on_host(Slot& slot, Elements elements, std::int64_t count) {
    if (place_of(elements.data).gpu == Place::host) return elements;
    std::byte* copied = slot.take_pinned(count * width_of(elements.dtype));
    slot.copy(copied, elements.data, count * width_of(elements.dtype));
    return {elements.dtype, copied};
}

/// The second pass over a chunk, whose first gave `summary` and `sum`.
void spread(Slot& slot, Numbers numbers, Summary summary, double sum, Summary& total) {
    const Bins& bins = summary.bins;
    const auto finite = static_cast<double>(summary.finite());
    const std::int64_t counters = SpreadKernel::histograms * std::ssize(bins.counts);
    const SpreadKernel kernel{numbers,
                              summary.count,
                              sum / finite,
                              static_cast<double>(1 / bins.width),
                              static_cast<double>(bins.start / bins.width),
                              std::ssize(bins.counts),
                              slot.take_zeroed<unsigned>(counters)};
    const auto chunk = std::make_shared<Summary>(std::move(summary));
    slot.reduce(kernel, [chunk, finite, centre = kernel.centre](const SpreadKernel::Partial& found) {
        const Wide distances = found.distances;
        chunk->mean = centre + distances / finite;
        chunk->spread = std::max<Wide>(0, found.squared_distances - distances * distances / finite);
    });
    slot.read_back(kernel.counts, counters, [chunk, &total](std::span<const unsigned> rows) {
        std::vector<std::int64_t>& counts = chunk->bins.counts;
        for (std::size_t i = 0; i < rows.size(); ++i) counts[i % counts.size()] += rows[i];
        total.merge(*chunk);
    });
}

/// Both passes run over one upload.
void summarize_chunk(Slot& slot, Numbers numbers, std::int64_t count, Summary& total) {
    const SurveyKernel kernel{numbers, count, static_cast<float>(precision_of(numbers.dtype).least_normal)};
    slot.reduce(kernel, [&slot, numbers, count, &total](const SurveyKernel::Partial& found) {
        Summary summary{count,
                        found.zeros,
                        found.subnormals,
                        found.nans,
                        found.infinities,
                        total.is_of_integers,
                        found.min,
                        found.max,
                        found.min,
                        0,
                        {}};
        if (summary.finite() > 0) summary.bins = Bins::covering(summary.min, summary.max, summary.is_of_integers);
        if (summary.bins.width > 0) {
            spread(slot, numbers, std::move(summary), found.sum, total);
            return;
        }
        summary.bins.counts = {summary.finite()};
        total.merge(summary);
    });
}

std::int64_t position_of(CompareKernel::Sightings seen) {
    return seen.count > 0 ? seen.first : Difference().first;
}

LoneNonFinite lone_from(CompareKernel::Sightings nans, CompareKernel::Sightings infinities) {
    return {nans.count, infinities.count, std::min(position_of(nans), position_of(infinities))};
}

Difference difference_from(const CompareKernel::Partial& found) {
    return {.differing = found.differing.count,
            .first = position_of(found.differing),
            .max_gap = found.max_gap,
            .gap_squares = found.gap_squares,
            .non_finite_gap = std::abs(found.non_finite_gap),
            .left_squares = found.left_squares,
            .right_squares = found.right_squares,
            .left = lone_from(found.left_nans, found.left_infinities),
            .right = lone_from(found.right_nans, found.right_infinities),
            .both_non_finite = found.both_non_finite};
}

/// `chunk` is of the elements from `first` on.
void merge_at(std::int64_t first, Difference chunk, Difference& total) {
    for (std::int64_t* position : {&chunk.first, &chunk.left.first, &chunk.right.first}) {
        if (*position != Difference().first) *position += first;
    }
    total.merge(chunk);
}

}  // namespace

bool CudaReductions::are_identical(const std::byte* left, const std::byte* right, std::int64_t bytes) const {
    // The host compares bytes faster than it could upload them.
    bool are_same = true;
    for_each_chunk(gpus_, {left, right}, bytes, 1, [&](Slot& slot, std::int64_t first, std::int64_t length) {
        const std::byte* one = on_host(slot, {DType::uint8, left + first}, length).data;
        const std::byte* other = on_host(slot, {DType::uint8, right + first}, length).data;
        slot.then(
            [=, &are_same] { are_same = are_same && cpu_device().reductions().are_identical(one, other, length); });
    });
    return are_same;
}

Summary CudaReductions::summarize(Elements elements, std::int64_t count) const {
    Summary total;
    total.is_of_integers = precision_of(elements.dtype).epsilon == 0;
    const auto queue = [&](Slot& slot, std::int64_t first, std::int64_t length) {
        if (has_kernels(elements.dtype)) {
            summarize_chunk(slot, on_gpu(slot, elements.from(first), length), length, total);
            return;
        }
        slot.then([chunk = on_host(slot, elements.from(first), length), length, &total] {
            total.merge(cpu_device().reductions().summarize(chunk, length));
        });
    };
    for_each_chunk(gpus_, {elements.data}, count, width_of(elements.dtype), queue);
    return total;
}

Difference CudaReductions::compare(Elements left, Elements right, std::int64_t count, const Criterion& criterion,
                                   std::byte* marks) const {
    Difference total;
    const Tolerance tolerance = criterion.tolerance.value_or(Tolerance{});
    const auto on_the_gpu = [&](Slot& slot, std::int64_t first, std::int64_t length) {
        const CompareKernel kernel{on_gpu(slot, left.from(first), length),
                                   on_gpu(slot, right.from(first), length),
                                   length,
                                   !criterion.tolerance,
                                   tolerance.absolute,
                                   tolerance.relative,
                                   criterion.left_factor,
                                   slot.output(marks + first / 8, divide_up(length, 8))};
        slot.reduce(kernel, [first, &total](const auto& found) { merge_at(first, difference_from(found), total); });
    };
    const auto on_the_host = [&](Slot& slot, std::int64_t first, std::int64_t length) {
        const Elements one = on_host(slot, left.from(first), length);
        const Elements other = on_host(slot, right.from(first), length);
        slot.then([&, one, other, first, length] {
            std::byte* found = slot.take_pinned(divide_up(length, 8));
            merge_at(first, cpu_device().reductions().compare(one, other, length, criterion, found), total);
            slot.copy(marks + first / 8, found, divide_up(length, 8));
        });
    };
    const std::int64_t width = std::max(width_of(left.dtype), width_of(right.dtype));
    if (has_kernels(left.dtype) && has_kernels(right.dtype)) {
        for_each_chunk(gpus_, {left.data, right.data, marks}, count, width, on_the_gpu);
    } else {
        for_each_chunk(gpus_, {left.data, right.data, marks}, count, width, on_the_host);
    }
    return total;
}

}  // namespace shardwright::gpu
