#include "core/analysis/stretches.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace shardwright {
namespace {

/// A tensor is sparse if more than one probe in this many hits a short stretch of zeros.
constexpr std::int64_t probes_for_a_stray = 200;
/// A stretch is of zeros if at most one element in this many is subnormal.
constexpr std::int64_t zeros_for_a_subnormal = 64;

/// The bits of an element but for its sign, and those that are all clear in a zero or a subnormal.
struct BitFields {
    std::uint64_t magnitude;
    std::uint64_t exponent;
};

BitFields bit_fields_of(DType dtype) {
    switch (dtype) {
        case DType::float64: return {0x7fff'ffff'ffff'ffff, 0x7ff0'0000'0000'0000};
        case DType::float32: return {0x7fff'ffff, 0x7f80'0000};
        case DType::float16: return {0x7fff, 0x7c00};
        case DType::bfloat16: return {0x7fff, 0x7f80};
        case DType::float8_e4m3fn:
        case DType::float8_e4m3fnuz: return {0x7f, 0x78};
        case DType::float8_e5m2:
        case DType::float8_e5m2fnuz: return {0x7f, 0x7c};
        case DType::float4_e2m1fn_x2: return {0x77, 0x66};
        default: return {~std::uint64_t{0}, ~std::uint64_t{0}};
    }
}

/// Probes are further apart in a large shard, so that they cost little beside the reading.
std::int64_t least_long_in(std::int64_t volume) {
    return volume >= 1 << 20 ? 256 : std::min(volume, std::clamp<std::int64_t>(volume / 16, 8, 64));
}

void keep_longer(Stretch& kept, const Stretch& other) {
    if (std::pair(other.length(), -other.begin) > std::pair(kept.length(), -kept.begin)) kept = other;
}

}  // namespace

Stretches::Stretches(std::int64_t volume) : least_length_(least_long_in(volume)) {}

template <typename Word>
void Stretches::scan_words(const std::byte* data, std::int64_t count, std::int64_t first, Word magnitude,
                           Word exponent) {
    const auto word_at = [data](std::int64_t position) {
        Word word = 0;
        std::memcpy(&word, data + position * std::int64_t{sizeof word}, sizeof word);
        return word;
    };
    // An odd step meets every column of the usual matrix. The first and the last element are probed too.
    const std::int64_t step = (least_length_ - 1) | 1;
    std::int64_t probes = 0;
    for (std::int64_t at = 0; at < count; at = at + 1 < count ? std::min(at + step, count - 1) : count) {
        ++probes;
        if ((word_at(at) & exponent) != 0) continue;
        while (at > 0 && (word_at(at - 1) & exponent) == 0) --at;
        Stretch stretch{first + at};
        for (; at < count && (word_at(at) & exponent) == 0; ++at) {
            stretch.subnormals += (word_at(at) & magnitude) != 0 ? 1 : 0;
        }
        stretch.end = first + at;
        if (stretch.begin == first || at == count) {
            open_.push_back(stretch);
        } else {
            add(stretch);
        }
    }
    probes_ += probes;
}

void Stretches::scan(Elements elements, std::int64_t count, std::int64_t first) {
    const BitFields bits = bit_fields_of(elements.dtype);
    const auto scan_as = [&]<typename Word>(Word) {
        scan_words(elements.data, count, first, static_cast<Word>(bits.magnitude), static_cast<Word>(bits.exponent));
    };
    switch (width_of(elements.dtype)) {
        case 1: return scan_as(std::uint8_t{});
        case 2: return scan_as(std::uint16_t{});
        case 4: return scan_as(std::uint32_t{});
        default: return scan_as(std::uint64_t{});
    }
}

void Stretches::add(const Stretch& stretch) {
    const bool is_of_zeros = stretch.subnormals * zeros_for_a_subnormal <= stretch.length();
    if (stretch.length() < least_length_) {
        stray_zeros_ += stretch.subnormals < stretch.length() ? 1 : 0;
        return;
    }
    count_of_zeros_ += is_of_zeros ? 1 : 0;
    keep_longer(is_of_zeros ? zeros_ : subnormals_, stretch);
}

void Stretches::merge(const Stretches& other) {
    probes_ += other.probes_;
    stray_zeros_ += other.stray_zeros_;
    count_of_zeros_ += other.count_of_zeros_;
    keep_longer(zeros_, other.zeros_);
    keep_longer(subnormals_, other.subnormals_);
    open_.insert(open_.end(), other.open_.begin(), other.open_.end());
}

void Stretches::finish() {
    std::ranges::sort(open_, {}, &Stretch::begin);
    for (std::size_t i = 0; i < open_.size();) {
        Stretch joined = open_[i];
        for (++i; i < open_.size() && open_[i].begin == joined.end; ++i) {
            joined.end = open_[i].end;
            joined.subnormals += open_[i].subnormals;
        }
        add(joined);
    }
    open_.clear();
}

bool Stretches::is_sparse() const {
    return stray_zeros_ * probes_for_a_stray > probes_;
}

}  // namespace shardwright
