#include "core/analysis/magnitudes.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/engine/partial_results.h"
#include "core/tensor/cast.h"

namespace shardwright {

void MagnitudeCounter::add(DType dtype, std::span<const std::byte> elements) {
    if (kind_of(dtype) != NumberKind::floating) return;
    std::array<std::int64_t, exponent_count> counts{};
    std::array<double, 2048> room{};
    while (!elements.empty()) {
        const auto numbers = std::span(room).first(std::min(std::ssize(room), std::ssize(elements) / width_of(dtype)));
        cast_floats(dtype, DType::float64, elements.data(), std::as_writable_bytes(numbers).data(),
                    std::ssize(numbers));
        for (const double number : numbers) {
            if (number != 0) ++counts[(std::bit_cast<std::uint64_t>(number) >> 52U) % exponent_count];
        }
        elements = elements.subspan(std::ssize(numbers) * width_of(dtype));
    }
    const std::scoped_lock lock(mutex_);
    // The last is that of NaN and the infinities.
    for (std::size_t i = 0; i + 1 < counts.size(); ++i) counts_[i] += counts[i];
}

Magnitudes MagnitudeCounter::result() const {
    constexpr int exponent_bias = 1023;
    int lowest = 0;
    int end = exponent_count;
    while (lowest < end && counts_[lowest] == 0) ++lowest;
    while (lowest < end && counts_[end - 1] == 0) --end;
    if (lowest == end) return {};
    Magnitudes result{lowest - exponent_bias, (end - lowest - 1) / Bins::max_count + 1};
    result.counts.resize((end - lowest - 1) / result.step + 1);
    for (int i = lowest; i < end; ++i) result.counts[(i - lowest) / result.step] += counts_[i];
    return result;
}

}  // namespace shardwright
