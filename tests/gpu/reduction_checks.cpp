/// The CPU's plain loops are the oracle here. tests/core/engine/reductions_test.cpp holds those to naive ones.

#include <cmath>

#include "core/engine/reductions.h"
#include "tests/gpu/arrays.h"
#include "tests/gpu/harness.h"

namespace shardwright::test {
namespace {

constexpr double summing_error = 1e-9;
constexpr std::uint64_t dtype_count = static_cast<std::uint64_t>(DType::complex128) + 1;

std::int64_t random_count(Dice& dice) {
    return dice.pick<std::int64_t>({dice.between(0, 20), dice.between(21, 900), dice.between(4000, 21000)});
}

/// Weights, one number over and over, or any bits at all, with their NaNs, infinities and subnormals.
std::string random_elements(Dice& dice, DType dtype, std::int64_t count) {
    const DType part = component_of(dtype);
    if (dice.one_in(8)) return std::string(count * width_of(dtype), dice.pick<char>({0, 1, '\xff'}));
    if (kind_of(part) != NumberKind::floating || part == DType::float8_e8m0fnu || dice.one_in(2)) {
        return dice.bytes(count * width_of(dtype));
    }
    std::vector<float> numbers = random_floats(dice, count * width_of(dtype) / width_of(part));
    for (std::int64_t left = numbers.empty() ? 0 : dice.between(-6, 6); left > 0; --left) {
        numbers[dice.between(0, std::ssize(numbers) - 1)] = dice.pick<float>({NAN, INFINITY, -INFINITY, -0.0F, 0});
    }
    return cast_on_cpu(DType::float32, part, text_of(numbers));
}

void expect_same(const Summary& found, const Summary& wanted) {
    EXPECT_EQUAL(found.count, wanted.count);
    EXPECT_EQUAL(found.zeros, wanted.zeros);
    EXPECT_EQUAL(found.subnormals, wanted.subnormals);
    EXPECT_EQUAL(found.nans, wanted.nans);
    EXPECT_EQUAL(found.infinities, wanted.infinities);
    EXPECT_EQUAL(found.is_of_integers, wanted.is_of_integers);
    EXPECT_EQUAL(found.min, wanted.min);
    EXPECT_EQUAL(found.max, wanted.max);
    EXPECT_EQUAL(found.bins.start, wanted.bins.start);
    EXPECT_EQUAL(found.bins.width, wanted.bins.width);
    EXPECT(found.bins.counts == wanted.bins.counts);
    if (wanted.finite() == 0) return;
    EXPECT(std::abs(found.mean - wanted.mean) <= summing_error * std::max(wanted.max, -wanted.min));
    expect_close("the spread", found.spread, wanted.spread, summing_error);
}

void expect_same(const LoneNonFinite& found, const LoneNonFinite& wanted) {
    EXPECT_EQUAL(found.nans, wanted.nans);
    EXPECT_EQUAL(found.infinities, wanted.infinities);
    EXPECT_EQUAL(found.first, wanted.first);
}

void expect_same(const Difference& found, const Difference& wanted) {
    EXPECT_EQUAL(found.differing, wanted.differing);
    EXPECT_EQUAL(found.first, wanted.first);
    EXPECT_EQUAL(found.both_non_finite, wanted.both_non_finite);
    expect_same(found.left, wanted.left);
    expect_same(found.right, wanted.right);
    expect_close("max_gap", found.max_gap, wanted.max_gap, 1e-15);
    expect_close("non_finite_gap", found.non_finite_gap, wanted.non_finite_gap, 0);
    expect_close("gap_squares", found.gap_squares, wanted.gap_squares, summing_error);
    expect_close("left_squares", found.left_squares, wanted.left_squares, summing_error);
    expect_close("right_squares", found.right_squares, wanted.right_squares, summing_error);
}

void check_comparison(const Device& device, Dice& dice, DType left_type, const std::string& lefts, DType right_type,
                      const std::string& rights, const Criterion& criterion) {
    const std::int64_t count = std::ssize(lefts) / width_of(left_type);
    std::string wanted_marks = dice.bytes((count + 7) / 8);
    const Array left(device, dice, lefts);
    const Array right(device, dice, rights);
    const Array marks(device, dice, wanted_marks);
    expect_same(device.reductions().compare({left_type, left.data()}, {right_type, right.data()}, count, criterion,
                                            marks.data()),
                portable_reductions().compare({left_type, bytes_of(lefts)}, {right_type, bytes_of(rights)}, count,
                                              criterion, bytes_of(wanted_marks)));
    expect_same_bytes(marks.content(), wanted_marks);
}

DEVICE_CHECK(summarizes_every_dtype_as_the_cpu_does) {
    for (std::uint64_t seed = 0; seed < 10 * dtype_count; ++seed) {
        const auto dtype = static_cast<DType>(seed % dtype_count);
        describe_case(fmt::format("seed {}, {}", seed, name_of(dtype)));
        Dice dice(seed);
        const std::int64_t count = random_count(dice);
        const std::string elements = random_elements(dice, dtype, count);
        const Array array(device, dice, elements);
        expect_same(device.reductions().summarize({dtype, array.data()}, count),
                    portable_reductions().summarize({dtype, bytes_of(elements)}, count));
    }
}

DEVICE_CHECK(compares_bits_of_every_dtype_as_the_cpu_does) {
    for (std::uint64_t seed = 0; seed < 6 * dtype_count; ++seed) {
        const auto dtype = static_cast<DType>(seed % dtype_count);
        describe_case(fmt::format("seed {}, {}", seed, name_of(dtype)));
        Dice dice(seed);
        const std::string lefts = random_elements(dice, dtype, random_count(dice));
        std::string rights = lefts;
        for (std::int64_t left = lefts.empty() ? 0 : dice.pick<std::int64_t>({0, 1, 3, 500}); left > 0; --left) {
            char& byte = rights[dice.between(0, std::ssize(rights) - 1)];
            byte = static_cast<char>(byte ^ 1 << dice.between(0, 7));
        }
        check_comparison(device, dice, dtype, lefts, dtype, rights, {});

        const Array left(device, dice, lefts);
        const Array right(device, dice, rights);
        EXPECT_EQUAL(device.reductions().are_identical(left.data(), right.data(), std::ssize(lefts)), lefts == rights);
    }
}

DEVICE_CHECK(compares_two_dtypes_within_a_tolerance_as_the_cpu_does) {
    for (std::uint64_t seed = 0; seed < 100; ++seed) {
        describe_case(fmt::format("seed {}", seed));
        Dice dice(seed);
        const DType left_type = dice.pick(cast_targets());
        const DType right_type = dice.pick(cast_targets());
        const std::int64_t count = random_count(dice);
        const std::string lefts = random_elements(dice, left_type, count);
        const std::string rights =
            dice.one_in(3) ? random_elements(dice, right_type, count) : cast_on_cpu(left_type, right_type, lefts);
        const Tolerance tolerance{dice.pick<double>({0, 0x1p-9}), dice.pick<double>({0, 0x1p-5})};
        check_comparison(device, dice, left_type, lefts, right_type, rights,
                         {tolerance, dice.pick<double>({1, 1, 0.5})});
    }
}

DEVICE_CHECK(reduces_more_elements_than_it_has_threads_for) {
    Dice dice(4);
    constexpr std::int64_t count = 1'200'003;
    const std::string lefts = cast_on_cpu(DType::float32, DType::bfloat16, text_of(random_floats(dice, count)));
    const Array array(device, dice, lefts);
    expect_same(device.reductions().summarize({DType::bfloat16, array.data()}, count),
                portable_reductions().summarize({DType::bfloat16, bytes_of(lefts)}, count));
    std::string rights = lefts;
    rights.back() = '\x7f';
    check_comparison(device, dice, DType::bfloat16, lefts, DType::bfloat16, rights, {});
}

}  // namespace
}  // namespace shardwright::test
