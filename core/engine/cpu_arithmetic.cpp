#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/base/avx2.h"
#include "core/engine/arithmetic.h"
#include "core/engine/cpu_avx2.h"
#include "core/tensor/cast.h"

namespace shardwright {
namespace {

/// Short enough to stay in the first-level cache, and for sums in float32 to stay accurate.
constexpr std::int64_t block_length = 1024;
using Block = std::array<float, block_length>;

void scale_from_axis(const BlockScaling& scaling, std::size_t axis, const float* scales, float* tile) {
    const std::int64_t length = scaling.shape[axis];
    const std::int64_t block = scaling.block[axis];
    if (axis + 1 < scaling.shape.size()) {
        const std::int64_t scales_step = c_strides(scaling.scales_shape)[axis];
        const std::int64_t tile_step = c_strides(scaling.shape)[axis];
        for (std::int64_t i = 0; i < length; ++i) {
            scale_from_axis(scaling, axis + 1, scales + (i + scaling.phase[axis]) / block * scales_step,
                            tile + i * tile_step);
        }
        return;
    }
    const float offset = scaling.offset;
    for (std::int64_t begin = -scaling.phase[axis]; begin < length; begin += block) {
        const float scale = *scales++;
        const std::int64_t end = std::min(begin + block, length);
        for (std::int64_t i = std::max<std::int64_t>(begin, 0); i < end; ++i) tile[i] = tile[i] * scale + offset;
    }
}

/// The sum of the squares of `left - right`, in lanes so that the compiler may vectorise it.
double squared_distance(const Block& left, const Block& right) {
    constexpr std::size_t lanes = 16;
    std::array<float, lanes> sums{};
    for (std::size_t i = 0; i < left.size(); i += lanes) {
        for (std::size_t lane = 0; lane < lanes; ++lane) {
            const float difference = left[i + lane] - right[i + lane];
            sums[lane] += difference * difference;
        }
    }
    double total = 0;
    for (const float sum : sums) total += sum;
    return total;
}

/// Fills `block`, with zeros after the `count` elements.
void widen(DType dtype, const std::byte* elements, std::int64_t count, Block& block) {
    cast_floats(dtype, DType::float32, elements, reinterpret_cast<std::byte*>(block.data()), count);
    std::fill(block.begin() + count, block.end(), 0.0F);
}

void round_to(DType dtype, Block& block) {
    if (width_of(dtype) >= width_of(DType::float32)) return;
    alignas(Block) std::array<std::byte, sizeof(Block)> narrow;
    cast_floats(DType::float32, dtype, reinterpret_cast<const std::byte*>(block.data()), narrow.data(), block_length);
    widen(dtype, narrow.data(), block_length, block);
}

class PortableArithmetic : public Arithmetic {
public:
    void add_low_rank(const LowRankSum& sum) const override {
        Block products;
        for (std::int64_t first = 0; first < sum.columns; first += block_length) {
            const std::int64_t count = std::min(block_length, sum.columns - first);
            for (std::int64_t row = 0; row < sum.rows; ++row) {
                std::fill_n(products.begin(), count, 0.0F);
                for (std::int64_t k = 0; k < sum.rank; ++k) {
                    const float factor = sum.left[row * sum.left_stride + k];
                    const float* right = sum.right + k * sum.right_stride + first;
                    for (std::int64_t i = 0; i < count; ++i) products[i] += factor * right[i];
                }
                float* into = sum.into + row * sum.into_stride + first;
                for (std::int64_t i = 0; i < count; ++i) into[i] += sum.scale * products[i];
            }
        }
    }

    void scale_blocks(const BlockScaling& scaling, const float* scales, float* tile) const override {
        scale_from_axis(scaling, 0, scales, tile);
    }

    void look_up(const std::byte* codes, int bits, std::int64_t skipped, const float* table, float* into,
                 std::int64_t count) const override {
        const auto byte_at = [&](std::int64_t index) { return std::to_integer<unsigned>(codes[index]); };
        if (bits == 8) {
            for (std::int64_t i = 0; i < count; ++i) into[i] = table[byte_at(skipped + i)];
            return;
        }
        std::int64_t next = skipped / 2;
        std::int64_t i = 0;
        if (skipped % 2 == 1 && count > 0) into[i++] = table[byte_at(next++) & 15];
        for (; i + 1 < count; i += 2, ++next) {
            into[i] = table[byte_at(next) >> 4];
            into[i + 1] = table[byte_at(next) & 15];
        }
        if (i < count) into[i] = table[byte_at(next) >> 4];
    }

    std::int64_t round_update(const Rounding& rounding, UpdateSums& sums) const override {
        std::int64_t overflows = 0;
        for (std::int64_t done = 0; done < rounding.count; done += block_length) {
            overflows += round_block({std::min(block_length, rounding.count - done), rounding.from,
                                      rounding.before + done * width_of(rounding.from), rounding.exact + done,
                                      rounding.to, rounding.after + done * width_of(rounding.to)},
                                     sums);
        }
        return overflows;
    }

protected:
    virtual std::int64_t round_block(const Rounding& block, UpdateSums& sums) const {
        static constexpr Block zeros{};
        const auto* exact_bytes = reinterpret_cast<const std::byte*>(block.exact);
        const std::int64_t overflows = cast_floats(DType::float32, block.to, exact_bytes, block.after, block.count);
        Block before;
        Block exact;
        Block after;
        widen(block.from, block.before, block.count, before);
        widen(DType::float32, exact_bytes, block.count, exact);
        widen(block.to, block.after, block.count, after);
        const double size = squared_distance(before, zeros);
        // What was not finite beforehand shows in the size alone, so that it cannot hide an update that is not.
        for (std::size_t i = 0; !std::isfinite(size) && i < before.size(); ++i) {
            if (!std::isfinite(before[i])) before[i] = exact[i] = after[i] = 0;
        }
        const double update = squared_distance(exact, before);
        // An element has changed if it is not what a mere cast would have made of it.
        if (block.from != block.to) round_to(block.to, before);
        int changed = 0;
        for (std::size_t i = 0; i < before.size(); ++i) changed += after[i] != before[i] ? 1 : 0;
        sums += {size, update, squared_distance(after, exact), changed, block.count};
        return overflows;
    }
};

#ifdef __x86_64__
class Avx2Arithmetic final : public PortableArithmetic {
public:
    void add_low_rank(const LowRankSum& sum) const override { avx2::add_low_rank(sum); }

protected:
    std::int64_t round_block(const Rounding& block, UpdateSums& sums) const override {
        const bool is_usual = block.from == DType::bfloat16 && block.to == DType::bfloat16 && block.count % 16 == 0;
        return is_usual && avx2::round_bfloat16_update(block, sums) ? 0 : PortableArithmetic::round_block(block, sums);
    }
};
#endif

}  // namespace

const Arithmetic& portable_arithmetic() {
    static const PortableArithmetic arithmetic;
    return arithmetic;
}

const Arithmetic& cpu_arithmetic() {
#ifdef __x86_64__
    static const Avx2Arithmetic arithmetic;
    if (has_avx2()) return arithmetic;
#endif
    return portable_arithmetic();
}

}  // namespace shardwright
