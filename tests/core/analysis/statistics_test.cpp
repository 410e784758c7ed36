#include "core/analysis/statistics.h"

#include <cfloat>
#include <cmath>
#include <numeric>

#include "tests/support/matrices.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

TensorStatistics measured(const Tensor& tensor, const EngineOptions& options = {}, bool by_shard = false) {
    Progress progress;
    return statistics_of(Engine(options, progress), {&tensor, 1}, {by_shard}).front();
}

template <typename Number>
Statistics of_numbers(DType dtype, const std::vector<Number>& values) {
    return measured(tensor_of(array_of("w", dtype, {std::ssize(values)}, values))).statistics;
}

bool is_near(double a, double b) {
    return std::abs(a - b) <= 1e-11 * std::abs(b);
}

/// "" if `found` is right for `values`, or else the first figure that is not.
std::string fault_in(const Statistics& found, const std::vector<float>& values) {
    const auto count = static_cast<double>(values.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    double squares = 0;
    double spread = 0;
    const Histogram& histogram = found.histogram;
    std::vector<std::int64_t> counts(histogram.counts.size());
    for (const double value : values) {
        squares += value * value;
        spread += (value - mean) * (value - mean);
        ++counts.at(static_cast<std::size_t>(std::floor((value - histogram.start) / histogram.bin_width)));
    }
    if (found.count != std::ssize(values) || found.zeros != std::ranges::count(values, 0)) return "counts";
    if (found.min != std::ranges::min(values) || found.max != std::ranges::max(values)) return "range";
    if (!is_near(found.mean, mean) || !is_near(found.deviation, std::sqrt(spread / count))) return "moments";
    if (!is_near(found.norm, std::sqrt(squares))) return "norm";
    return histogram.counts == counts && counts.size() > 32 && counts.size() <= 64 ? "" : "histogram";
}

/// The oddities of four shards of rows, after `change` to the third.
Names oddities(const std::function<float(float)>& change) {
    Matrix matrix = Matrix::random(1, 32, 16);
    for (std::int64_t i = 256; i < 384; ++i) matrix.values[i] = change(matrix.values[i]);
    Names found;
    for (const ShardStatistics& shard : measured(sharded(matrix.array(), 0, 4)).shards) {
        found.push_back(std::to_string(shard.shard.rank) + " " + shard.oddity.substr(0, 16));
    }
    return found;
}

}  // namespace

class StatisticsTest : public QObject {
    Q_OBJECT

private slots:
    void any_layout_and_thread_count_gives_the_naive_figures() {
        Dice dice(1);
        for (int round = 0; round < 30; ++round) {
            const float shift = dice.pick<float>({0.125F, 1000, -3});
            const Matrix matrix = Matrix::random(round, dice.between(2, 90), dice.between(2, 90)).mapped([&](float x) {
                return x > 0.9F ? 0 : x + shift;
            });
            const EngineOptions options{static_cast<int>(dice.between(1, 3)), 128 * kibibyte};
            const Statistics found = measured(scattered(dice, matrix.array()), options).statistics;
            QCOMPARE(fault_in(found, matrix.values), "");
            QCOMPARE(found.histogram.counts, measured(tensor_of(matrix.array())).statistics.histogram.counts);
        }
    }

    void each_shard_has_its_own_figures() {
        const Matrix matrix = Matrix::random(2, 70, 60);
        const TensorStatistics found = measured(sharded(matrix.array(), 1, 3), {2, 64 * kibibyte}, true);
        QCOMPARE(found.shards.size(), 3);
        for (std::int64_t rank = 0; rank < 3; ++rank) {
            const Matrix part =
                Matrix::of(70, 20, [&](auto row, auto column) { return matrix.at(row, 20 * rank + column); });
            QCOMPARE(fault_in(found.shards[rank].statistics, part.values), "");
        }
    }

    void counts_special_numbers_and_leaves_them_out() {
        const Statistics found = of_numbers<float>(DType::float32, {NAN, INFINITY, -INFINITY, 0, -0.0F, 1e-40F, 3, -4});
        QCOMPARE((Dims{found.nans, found.infinities, found.zeros, found.subnormals}), (Dims{1, 2, 2, 1}));
        QVERIFY(found.min == -4 && found.max == 3 && is_near(found.norm, 5));
        QVERIFY(std::isnan(of_numbers<float>(DType::float32, {NAN}).mean));
        QCOMPARE(of_numbers<float>(DType::float32, {}).count, 0);
    }

    void decodes_every_kind_of_number() {
        const Statistics fp8 = of_numbers<std::uint8_t>(DType::float8_e4m3fn, {0x7e, 0x7f, 0x01, 0xb8});
        QVERIFY(fp8.max == 448 && fp8.min == -1 && fp8.nans == 1 && fp8.subnormals == 1);
        const Statistics packed = of_numbers<std::uint8_t>(DType::float4_e2m1fn_x2, {0xf1, 0x02});
        QVERIFY(packed.count == 4 && packed.min == -6 && packed.max == 1 && packed.zeros == 1);
        QVERIFY((of_numbers<std::array<float, 2>>(DType::complex64, {{3, -4}}).max == 5));
        QCOMPARE(of_numbers<std::uint8_t>(DType::boolean, {1, 0, 1, 1}).histogram.counts, (Dims{1, 3}));
    }

    void keeps_extremes_exact() {
        constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
        const Statistics integers = of_numbers<std::int64_t>(DType::int64, {large, large + 2});
        QCOMPARE(static_cast<std::int64_t>(integers.min), large);
        QCOMPARE(integers.deviation, 1);
        QCOMPARE(integers.histogram.counts, (Dims{1, 0, 1}));
        QVERIFY(is_near(of_numbers<double>(DType::float64, {3e300, -4e300}).norm, 5e300));
        QVERIFY(is_near(of_numbers<double>(DType::float64, {3e-300, -4e-300}).norm, 5e-300));
        QVERIFY(is_near(of_numbers<double>(DType::float64, {DBL_MAX, -DBL_MAX, -DBL_TRUE_MIN}).deviation,
                        DBL_MAX * std::sqrt(2.0 / 3)));
    }

    void flags_a_shard_unlike_its_siblings() {
        QCOMPARE(oddities([](float) { return 0.0F; }), Names{"2 is all zeros"});
        QCOMPARE(oddities([](float x) { return x * 1e-39F; }), Names{"2 is all subnormal"});
        QCOMPARE(oddities([](float x) { return x > 0.9F ? NAN : x; }), Names{"2 holds NaN"});
        QCOMPARE(oddities([](float x) { return x * 30; }).size(), 1);
        QCOMPARE(oddities([](float x) { return x / 30; }).size(), 1);
    }

    void blames_neither_of_two_halves() {
        const Matrix matrix = Matrix::of(32, 16, [](auto row, auto) { return row < 16 ? 1e-6F : 1.0F; });
        for (const int count : {2, 4}) {
            const std::vector<ShardStatistics> odd = measured(sharded(matrix.array(), 0, count)).shards;
            QCOMPARE(std::ssize(odd), count);
            VERIFY_MENTIONS(odd.front().oddity, "1e-06 times", "the other");
            VERIFY_MENTIONS(odd.back().oddity, "1e+06 times", "the other");
        }
    }

    void finds_the_source_of_nans_that_every_shard_has() {
        Matrix matrix = Matrix::random(1, 32, 16);
        for (std::int64_t row = 0; row < 32; row += 8) matrix.at(row, 0) = NAN;
        QVERIFY(measured(sharded(matrix.array(), 0, 4)).shards.empty());
        for (const auto& [count, text] : {std::pair(64, "64 times as much NaN"), {128, "no finite number"}}) {
            std::fill_n(&matrix.at(8, 0), count, NAN);
            const std::vector<ShardStatistics> odd = measured(sharded(matrix.array(), 0, 4)).shards;
            QCOMPARE(odd.size(), 1);
            QCOMPARE(odd[0].shard.rank, 1);
            VERIFY_MENTIONS(odd[0].oddity, text);
        }
    }

    void padding_may_be_zeros_but_not_nan() {
        Matrix matrix = Matrix::of(32, 16, [](auto row, auto) { return row < 16 ? 1.0F : 0.0F; });
        matrix.at(31, 0) = NAN;
        Progress progress;
        const Tensor tensor = sharded(matrix.array(), 0, 4);
        const auto odd =
            statistics_of(Engine({}, progress), {&tensor, 1}, {.facts = {.true_rows = {{"w", 16}}}}).front().shards;
        QCOMPARE(odd.size(), 1);
        QCOMPARE(odd[0].oddity, "holds NaN");
    }

    void flags_nothing_that_is_usual() {
        QCOMPARE(oddities([](float x) { return x * 3; }), Names{});
        QCOMPARE(oddities([](float x) { return x > 0 ? x : 0; }), Names{});
        const Matrix zeros = Matrix::of(8, 8, [](auto, auto) { return 0.0F; });
        QVERIFY(measured(sharded(zeros.array(), 0, 4)).shards.empty());
    }
};

SHARDWRIGHT_SUITE(StatisticsTest)

}  // namespace shardwright::test

#include "statistics_test.moc"
