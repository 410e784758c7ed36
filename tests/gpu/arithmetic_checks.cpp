#include <bit>
#include <cmath>

#include "core/engine/arithmetic.h"
#include "tests/gpu/arrays.h"
#include "tests/gpu/harness.h"

namespace shardwright::test {
namespace {

Array array_of(const Device& device, Dice& dice, const std::vector<float>& numbers) {
    return {device, dice, text_of(numbers), sizeof(float)};
}

/// Puts in a NaN with a payload, an infinity and a subnormal.
std::vector<float> with_oddities(Dice& dice, std::vector<float> numbers) {
    for (const float odd : {std::bit_cast<float>(0xff812345), INFINITY, 1e-41F}) {
        numbers[dice.between(0, std::ssize(numbers) - 1)] = odd;
    }
    return numbers;
}

std::vector<float> add_naively(const LowRankSum& sum, std::vector<float> into, bool fuses) {
    for (std::int64_t row = 0; row < sum.rows; ++row) {
        for (std::int64_t column = 0; column < sum.columns; ++column) {
            float total = 0;
            for (std::int64_t k = 0; k < sum.rank; ++k) {
                const float left = sum.left[row * sum.left_stride + k];
                const float right = sum.right[k * sum.right_stride + column];
                total = fuses ? std::fma(left, right, total) : total + left * right;
            }
            into[row * sum.into_stride + column] += total * sum.scale;
        }
    }
    return into;
}

DEVICE_CHECK(adds_a_low_rank_product_to_the_bit_as_a_naive_loop_does) {
    const bool fuses = &device.arithmetic() != &portable_arithmetic();
    for (std::uint64_t seed = 0; seed < 60; ++seed) {
        describe_case(fmt::format("seed {}", seed));
        Dice dice(seed);
        const std::int64_t rows = dice.between(1, 40);
        const std::int64_t columns = dice.between(1, 150);
        const auto rank = dice.pick<std::int64_t>({1, 3, 16, 65});
        const auto left_stride = dice.pick<std::int64_t>({rank, rank, rank + 5, 0});
        const std::int64_t right_stride = columns + dice.pick<std::int64_t>({0, 7});
        const std::int64_t into_stride = rows == 1 ? 0 : columns + dice.pick<std::int64_t>({0, 3});
        const std::vector<float> lefts = random_floats(dice, (rows - 1) * left_stride + rank);
        const std::vector<float> rights = random_floats(dice, (rank - 1) * right_stride + columns);
        const auto before = with_oddities(dice, random_floats(dice, (rows - 1) * into_stride + columns));
        const Array left = array_of(device, dice, lefts);
        const Array right = array_of(device, dice, rights);
        const Array into = array_of(device, dice, before);

        LowRankSum sum{rows,
                       columns,
                       rank,
                       0.3F,
                       left.data<float>(),
                       left_stride,
                       right.data<float>(),
                       right_stride,
                       into.data<float>(),
                       into_stride};
        device.arithmetic().add_low_rank(sum);
        sum.left = lefts.data();
        sum.right = rights.data();
        expect_same_bytes(into.content(), text_of(add_naively(sum, before, fuses)));
    }
}

DEVICE_CHECK(scales_blocks_as_a_naive_loop_does) {
    for (std::uint64_t seed = 0; seed < 80; ++seed) {
        describe_case(fmt::format("seed {}", seed));
        Dice dice(seed);
        BlockScaling scaling{{}, {}, {}, {}, dice.pick<float>({0, 0.7F})};
        const auto axes = dice.pick<std::int64_t>({1, 2, 2, 3, 6});
        for (std::int64_t axis = 0; axis < axes; ++axis) {
            const std::int64_t extent = dice.between(1, axes == 1   ? 5000
                                                        : axes == 6 ? 3
                                                                    : 160 / axes / axes + 30 * (axis / 2));
            const auto block = dice.pick<std::int64_t>({1, 2, 7, 128});
            scaling.shape.push_back(extent);
            scaling.block.push_back(block);
            scaling.phase.push_back(dice.between(0, block - 1));
            scaling.scales_shape.push_back((scaling.phase.back() + extent - 1) / block + 1);
        }
        const std::vector<float> factors = random_floats(dice, volume(scaling.scales_shape));
        std::vector<float> wanted = with_oddities(dice, random_floats(dice, volume(scaling.shape)));
        const Array scales = array_of(device, dice, factors);
        const Array tile = array_of(device, dice, wanted);
        device.arithmetic().scale_blocks(scaling, scales.data<float>(), tile.data<float>());

        const Dims strides = c_strides(scaling.shape);
        for (std::int64_t i = 0; i < std::ssize(wanted); ++i) {
            std::int64_t index = 0;
            for (std::int64_t axis = 0; axis < axes; ++axis) {
                const std::int64_t position = i / strides[axis] % scaling.shape[axis] + scaling.phase[axis];
                index = index * scaling.scales_shape[axis] + position / scaling.block[axis];
            }
            wanted[i] = wanted[i] * factors[index] + scaling.offset;
        }
        expect_same_bytes(tile.content(), text_of(wanted));
    }
}

DEVICE_CHECK(looks_codes_up_as_a_naive_loop_does) {
    for (std::uint64_t seed = 0; seed < 40; ++seed) {
        describe_case(fmt::format("seed {}", seed));
        Dice dice(seed);
        const int bits = dice.pick<int>({4, 8});
        const std::int64_t skipped = dice.between(0, 5);
        std::vector<float> wanted(dice.between(1, 5000));
        const std::string bytes = dice.bytes(((skipped + std::ssize(wanted)) * bits + 7) / 8);
        const std::vector<float> entries = with_oddities(dice, random_floats(dice, std::int64_t{1} << bits));
        const Array codes(device, dice, bytes);
        const Array table = array_of(device, dice, entries);
        const Array into = array_of(device, dice, wanted);
        device.arithmetic().look_up(codes.data(), bits, skipped, table.data<float>(), into.data<float>(),
                                    std::ssize(wanted));

        std::vector<unsigned> unpacked;
        for (const unsigned char byte : bytes) {
            if (bits == 4) unpacked.push_back(byte / 16);
            unpacked.push_back(bits == 4 ? byte % 16 : byte);
        }
        for (std::int64_t i = 0; i < std::ssize(wanted); ++i) wanted[i] = entries[unpacked[skipped + i]];
        expect_same_bytes(into.content(), text_of(wanted));
    }
}

DEVICE_CHECK(rounds_an_update_as_the_cpu_does) {
    for (std::uint64_t seed = 0; seed < 100; ++seed) {
        describe_case(fmt::format("seed {}", seed));
        Dice dice(seed);
        const DType from = dice.pick(cast_targets());
        const DType to = dice.one_in(2) ? from : dice.pick(cast_targets());
        const std::int64_t count = dice.between(1, 6000);
        std::vector<float> numbers = random_floats(dice, count);
        if (dice.one_in(3)) numbers = with_oddities(dice, numbers);
        const std::string befores = cast_on_cpu(DType::float32, from, text_of(numbers));
        for (float& number : numbers) number *= dice.one_in(2000) ? 1e6F : 1.004F;
        std::string wanted(count * width_of(to), '\0');
        const Array before(device, dice, befores);
        const Array exact = array_of(device, dice, numbers);
        const Array after(device, dice, wanted);

        UpdateSums sums{1, 1, 0, 1, 1};
        UpdateSums wanted_sums = sums;
        const std::int64_t overflows = portable_arithmetic().round_update(
            {count, from, bytes_of(befores), numbers.data(), to, bytes_of(wanted)}, wanted_sums);
        EXPECT_EQUAL(
            device.arithmetic().round_update({count, from, before.data(), exact.data<float>(), to, after.data()}, sums),
            overflows);
        expect_same_bytes(after.content(), wanted);
        EXPECT_EQUAL(sums.changed, wanted_sums.changed);
        EXPECT_EQUAL(sums.elements, wanted_sums.elements);
        // The CPU sums these in float32.
        expect_close("before", sums.before, wanted_sums.before, 1e-5);
        expect_close("update", sums.update, wanted_sums.update, 1e-5);
        expect_close("error", sums.error, wanted_sums.error, 1e-5);
    }
}

}  // namespace
}  // namespace shardwright::test
