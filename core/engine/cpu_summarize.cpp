#include <algorithm>
#include <cmath>
#include <type_traits>

#include "core/engine/cpu_kernels.h"
#include "core/engine/cpu_numbers.h"
#include "core/tensor/precision.h"

namespace shardwright::cpu {
namespace {

/// What sums of `Number` are kept in.
template <typename Number>
using Sum = std::conditional_t<std::is_same_v<Number, float>, double, Wide>;

template <typename Number>
void survey(std::span<const Number> numbers, double least_normal, Summary& summary, Wide& total) {
    Sum<Number> sum = 0;
    Number min = std::numeric_limits<Number>::infinity();
    Number max = -min;
    for (const Number number : numbers) {
        if (!std::isfinite(number)) {
            ++(std::isnan(number) ? summary.nans : summary.infinities);
            continue;
        }
        summary.zeros += number == 0 ? 1 : 0;
        summary.subnormals += number != 0 && std::abs(number) < least_normal ? 1 : 0;
        min = std::min(min, number);
        max = std::max(max, number);
        sum += number;
    }
    summary.min = std::min<Wide>(summary.min, min);
    summary.max = std::max<Wide>(summary.max, max);
    total += sum;
}

template <typename Number>
void spread(std::span<const Number> numbers, Spreading& spreading) {
    const auto centre = static_cast<Sum<Number>>(spreading.centre);
    const auto bins_per_unit = static_cast<Sum<Number>>(spreading.bins_per_unit);
    const auto first_bin = static_cast<Sum<Number>>(spreading.first_bin);
    Sum<Number> distances = 0;
    Sum<Number> squared_distances = 0;
    for (const Sum<Number> number : numbers) {
        if (!std::isfinite(number)) continue;
        distances += number - centre;
        squared_distances += (number - centre) * (number - centre);
        ++spreading.counts[0][static_cast<int>(static_cast<double>(std::floor(number * bins_per_unit) - first_bin))];
    }
    spreading.distances += distances;
    spreading.squared_distances += squared_distances;
}

template <typename Visit>
void for_each_float_block(Elements elements, std::int64_t count, const Visit& visit) {
    std::array<float, block_length> storage;
    for (std::int64_t done = 0; done < count; done += block_length) {
        const std::span block(storage.data(), static_cast<std::size_t>(std::min(block_length, count - done)));
        decode(elements.from(done), block);
        visit(std::span<const float>(block));
    }
}

/// A NaN in either part makes a complex number NaN, whereas `hypot` would let an infinity win.
Wide magnitude_of(const Parts& number) {
    if (std::isnan(number.first) || std::isnan(number.second)) return std::numeric_limits<Wide>::quiet_NaN();
    return std::hypot(static_cast<double>(number.first), static_cast<double>(number.second));
}

template <typename Visit>
void for_each_wide_block(Elements elements, std::int64_t count, const Visit& visit) {
    const NumberKind kind = kind_of(elements.dtype);
    std::vector<Parts> parts;
    std::vector<Wide> numbers;
    for (std::int64_t done = 0; done < count; done += block_length) {
        parts.resize(std::min(block_length, count - done));
        decode(elements.from(done), parts);
        numbers.clear();
        for (const Parts& element : parts) {
            numbers.push_back(kind == NumberKind::complex ? magnitude_of(element) : element.first);
            if (kind == NumberKind::packed) numbers.push_back(element.second);
        }
        visit(std::span<const Wide>(numbers));
    }
}

std::span<const float> whole_vectors(std::span<const float> block) {
    return block.first(block.size() - block.size() % FastKernels::lanes);
}

void first_pass(const FastKernels* fast, Elements elements, std::int64_t count, Summary& summary, Wide& sum) {
    const double least_normal = precision_of(elements.dtype).least_normal;
    if (!fits_float(elements.dtype)) {
        for_each_wide_block(elements, count, [&](auto block) { survey(block, least_normal, summary, sum); });
        return;
    }
    for_each_float_block(elements, count, [&](std::span<const float> block) {
        if (fast != nullptr && fast->survey(whole_vectors(block), static_cast<float>(least_normal), summary, sum)) {
            block = block.subspan(whole_vectors(block).size());
        }
        survey(block, least_normal, summary, sum);
    });
}

/// `fast` must be null unless all numbers are finite.
void second_pass(const FastKernels* fast, Elements elements, std::int64_t count, Spreading& spreading) {
    if (!fits_float(elements.dtype)) {
        for_each_wide_block(elements, count, [&](auto block) { spread(block, spreading); });
        return;
    }
    for_each_float_block(elements, count, [&](std::span<const float> block) {
        if (fast != nullptr) {
            fast->spread(whole_vectors(block), spreading);
            block = block.subspan(whole_vectors(block).size());
        }
        spread(block, spreading);
    });
}

}  // namespace

Summary summarize(const FastKernels* fast, Elements elements, std::int64_t count) {
    Summary summary;
    summary.count = kind_of(elements.dtype) == NumberKind::packed ? 2 * count : count;
    summary.is_of_integers = precision_of(elements.dtype).epsilon == 0;
    Wide sum = 0;
    first_pass(fast, elements, count, summary, sum);
    if (summary.finite() == 0) return summary;

    Bins& bins = summary.bins;
    bins = Bins::covering(summary.min, summary.max, summary.is_of_integers);
    if (bins.width == 0) {
        summary.mean = summary.min;
        bins.counts[0] = summary.finite();
        return summary;
    }

    // The centre is a double, which every kernel holds exactly. The distances from it tell how far off the mean it is.
    const auto finite = static_cast<Wide>(summary.finite());
    Spreading spreading{static_cast<double>(sum / finite), 1 / bins.width, bins.start / bins.width};
    second_pass(summary.finite() == summary.count ? fast : nullptr, elements, count, spreading);
    summary.mean = spreading.centre + spreading.distances / finite;
    summary.spread =
        std::max<Wide>(0, spreading.squared_distances - spreading.distances * spreading.distances / finite);
    for (const auto& row : spreading.counts) {
        for (std::size_t bin = 0; bin < bins.counts.size(); ++bin) bins.counts[bin] += row[bin];
    }
    return summary;
}

}  // namespace shardwright::cpu
