#include "core/engine/reductions.h"

#include <cmath>

#include "core/engine/cpu_kernels.h"
#include "tests/support/matrices.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

bool is_near(Wide a, Wide b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= 1e-12 * std::abs(b);
}

Elements elements_of(DType dtype, const std::string& bytes) {
    return {dtype, reinterpret_cast<const std::byte*>(bytes.data())};
}

/// Random bits. Unless `is_wild`, no float among them has the top exponent, which would leave the vector code idle.
std::string random_elements(Dice& dice, DType dtype, std::int64_t count, bool is_wild) {
    std::string bytes = dice.bytes(count * width_of(dtype));
    for (std::int64_t i = 1; i <= count && !is_wild; ++i) bytes[i * width_of(dtype) - 1] &= static_cast<char>(0xbf);
    return bytes;
}

std::vector<DType> float_like() {
    return {DType::float32,     DType::bfloat16, DType::float16, DType::float8_e4m3fn,
            DType::float8_e5m2, DType::int16,    DType::uint8};
}

template <typename Number>
Difference compare(DType dtype, const std::vector<Number>& left, const std::vector<Number>& right,
                   const Criterion& criterion = {}) {
    std::array<std::byte, 8> marks{};
    return cpu_reductions().compare({dtype, std::as_bytes(std::span(left)).data()},
                                    {dtype, std::as_bytes(std::span(right)).data()}, std::ssize(left), criterion,
                                    marks.data());
}

}  // namespace

class ReductionsTest : public QObject {
    Q_OBJECT

private slots:
    void vector_and_portable_summaries_agree() {
        Dice dice(1);
        for (int round = 0; round < 200; ++round) {
            const DType dtype = dice.pick(float_like());
            const std::int64_t count = dice.between(0, 5000);
            const std::string bytes = random_elements(dice, dtype, count, dice.one_in(3));
            const Summary fast = cpu_reductions().summarize(elements_of(dtype, bytes), count);
            const Summary plain = portable_reductions().summarize(elements_of(dtype, bytes), count);
            QCOMPARE((Dims{fast.zeros, fast.subnormals, fast.nans, fast.infinities}),
                     (Dims{plain.zeros, plain.subnormals, plain.nans, plain.infinities}));
            QCOMPARE(fast.bins.counts, plain.bins.counts);
            QVERIFY(fast.min == plain.min && fast.max == plain.max && is_near(fast.spread, plain.spread));
            QVERIFY(count == 0 || std::abs(fast.mean - plain.mean) <= 1e-12 * (plain.max - plain.min));
        }
    }

    void vector_and_portable_comparisons_agree() {
        Dice dice(2);
        for (int round = 0; round < 300; ++round) {
            const DType dtype = dice.pick(float_like());
            const DType other = dice.one_in(4) ? dice.pick(float_like()) : dtype;
            const std::int64_t count = dice.between(1, 5000);
            const bool is_wild = dice.one_in(3);
            const std::string left = random_elements(dice, dtype, count, is_wild);
            std::string right = random_elements(dice, other, count, is_wild);
            if (other == dtype) right.replace(0, left.size() / 2, left, 0, left.size() / 2);
            const Criterion criterion = other == dtype && dice.one_in(2)
                                            ? Criterion{}
                                            : Criterion{Tolerance{0.25, 0.5}, dice.pick<double>({1, -2})};

            std::vector<std::byte> plain_marks((count + 7) / 8);
            const Difference plain = portable_reductions().compare(elements_of(dtype, left), elements_of(other, right),
                                                                   count, criterion, plain_marks.data());
            for (const cpu::FastKernels* kernels : {cpu::avx2_kernels(), cpu::widest_kernels()}) {
                std::vector<std::byte> fast_marks(plain_marks.size());
                const Difference fast = cpu::compare(kernels, elements_of(dtype, left), elements_of(other, right),
                                                     count, criterion, fast_marks.data());
                QVERIFY(fast_marks == plain_marks);
                QCOMPARE(
                    (Dims{fast.differing, fast.first, fast.left.count(), fast.right.first, fast.both_non_finite}),
                    (Dims{plain.differing, plain.first, plain.left.count(), plain.right.first, plain.both_non_finite}));
                QVERIFY(fast.max_gap == plain.max_gap && is_near(fast.gap_squares, plain.gap_squares));
                QVERIFY(is_near(fast.left_squares, plain.left_squares) &&
                        is_near(fast.right_squares, plain.right_squares));
            }
        }
    }

    void tells_apart_integers_that_a_double_cannot() {
        constexpr std::int64_t large = std::int64_t{1} << 62;
        const Difference found = compare<std::int64_t>(DType::int64, {large, large}, {large, large + 1}, {Tolerance{}});
        QCOMPARE((Dims{found.differing, found.first}), (Dims{1, 1}));
        QVERIFY(found.max_gap == 1);
    }

    void bits_tell_zeros_and_nans_apart_but_numbers_do_not() {
        const std::vector<std::uint32_t> left{0, 0x7fc00000, 0x7fc00000, 0x7f800000};
        const std::vector<std::uint32_t> right{0x80000000, 0x7fc00001, 0x7fc00000, 0x7f800000};
        const Difference found = compare(DType::float32, left, right);
        QCOMPARE(found.differing, 2);
        QVERIFY(found.max_gap == 0 && found.non_finite_gap == 0);
        QCOMPARE(compare(DType::float32, left, right, {Tolerance{}}).differing, 0);
        QCOMPARE(compare<float>(DType::float32, std::vector(8, 0.0F), std::vector(8, -0.0F)).differing, 8);
    }

    void no_tolerance_covers_an_infinity() {
        QCOMPARE(compare<float>(DType::float32, {1, INFINITY, NAN}, {INFINITY, -INFINITY, 1}, {Tolerance{1e30, 1e30}})
                     .differing,
                 3);
    }

    void measures_complex_and_packed_gaps() {
        using Complex = std::array<float, 2>;
        QVERIFY(compare<Complex>(DType::complex64, {{1, 1}}, {{4, 5}}).max_gap == 5);
        const Difference packed = compare<std::uint8_t>(DType::float4_e2m1fn_x2, {0x72}, {0xf4});  // 1, 6 and 2, -6
        QVERIFY(packed.differing == 1 && packed.max_gap == 12 && packed.gap_squares == 145);
    }
};

SHARDWRIGHT_SUITE(ReductionsTest)

}  // namespace shardwright::test

#include "reductions_test.moc"
