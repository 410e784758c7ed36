#include "core/checkpoint/computed.h"

#include <bit>
#include <limits>

#include "core/checkpoint/tile_program.h"
#include "core/engine/arithmetic.h"
#include "tests/support/floats.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Dims with_rank(Dims dims, std::int64_t last) {
    dims.push_back(last);
    return dims;
}

/// Factors that share out the axes of `shape` at random, with some axes in both.
std::pair<Floats, Floats> random_factors(Dice& dice, const Dims& shape, std::int64_t rank) {
    Dims first = with_rank(shape, rank);
    Dims second = first;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (!dice.one_in(4)) (dice.one_in(2) ? first : second)[axis] = 1;
    }
    return {random_floats(dice, first), random_floats(dice, second)};
}

float product_at(const Floats& first, const Floats& second, const Dims& index) {
    float sum = 0;
    for (std::int64_t k = 0; k < first.shape.back(); ++k) {
        sum += first.at(with_rank(index, k)) * second.at(with_rank(index, k));
    }
    return sum;
}

}  // namespace

class ComputedTest : public QObject {
    Q_OBJECT

private slots:
    void any_box_of_an_update_is_the_naive_sum() {
        TileReader reader;
        for (std::uint64_t seed = 0; seed < 150; ++seed) {
            Dice dice(seed);
            const Dims shape = seed % 5 == 0 ? Dims{dice.between(1, 15), dice.between(1, 400)} : random_shape(dice, 6);
            const Floats weight = random_floats(dice, shape);
            const auto factors = random_factors(dice, shape, dice.between(1, seed % 5 == 0 ? 40 : 4));
            const LowRank product{scattered(dice, factors.first.named("a")), scattered(dice, factors.second.named("b")),
                                  -1.5F};
            const Tensor sum = updated(scattered(dice, weight.named("w")), {product}, DType::float32);
            for (const Box& box : {Box::whole(shape), random_box(dice, shape), random_box(dice, shape)}) {
                const auto wanted = tabulated(box, [&](const Dims& index) {
                    return weight.at(index) - 1.5F * product_at(factors.first, factors.second, index);
                });
                QVERIFY2(floats_in(reader.read(sum, box)) == wanted, std::to_string(seed).c_str());
            }
        }
    }

    void operands_stay_near_the_size_of_the_tile_at_any_rank() {
        const LowRank product{broadcast_tensor("a", {1, 100'000, 512}), broadcast_tensor("b", {50'000, 1, 512})};
        const Tensor sum = updated(broadcast_tensor("w", {50'000, 100'000}), {product}, DType::bfloat16);
        for (const Box& box : {Box{{7, 0}, {1, 100'000}}, Box{{0, 9}, {50'000, 2}}}) {
            const TileProgram program = sum.source->lower(box);
            std::int64_t covered = 0;
            for (const auto& change : std::get<UpdateStep>(program.steps.back()).changes) {
                const auto& step = std::get<LowRankStep>(change);
                QVERIFY(std::max(volume(step.left.shape), volume(step.right.shape)) <= 200'000);
                covered += volume(step.box.shape);
            }
            QCOMPARE(covered, 100'000);
        }
    }

    void any_box_of_a_scaled_tensor_has_the_scales_of_its_blocks() {
        TileReader reader;
        for (std::uint64_t seed = 0; seed < 100; ++seed) {
            Dice dice(seed);
            const Dims shape = with_rank(random_shape(dice, 5), dice.between(1, 9));
            Dims block = shape;
            Dims counts = shape;
            for (std::size_t axis = 0; axis < shape.size(); ++axis) {
                block[axis] = dice.between(1, 6);
                counts[axis] = (shape[axis] + block[axis] - 1) / block[axis];
            }
            const Floats weight = random_floats(dice, shape);
            const Floats scales = random_floats(dice, counts);
            const Box box = random_box(dice, shape);
            const auto wanted = tabulated(box, [&](Dims index) {
                const float value = weight.at(index);
                for (std::size_t axis = 0; axis < index.size(); ++axis) index[axis] /= block[axis];
                return value * scales.at(index) + 3;
            });
            const Tensor real = scaled(tensor_of(weight.named("w")), {scattered(dice, scales.named("s")), block, 3});
            QVERIFY2(floats_in(reader.read(real, box)) == wanted, std::to_string(seed).c_str());
        }
    }

    void any_box_of_unflattened_codes_is_looked_up() {
        TileReader reader;
        for (std::uint64_t seed = 0; seed < 40; ++seed) {
            Dice dice(seed);
            const Dims shape{dice.between(1, 40), dice.between(1, seed % 4 == 0 ? 3000 : 9)};
            const std::int64_t count = shape[0] * shape[1];
            const Array codes = random_array(dice, "codes", DType::uint8, {(count + 1) / 2});
            const Floats table = random_floats(dice, {16});
            const Tensor real =
                unflattened(looked_up(tensor_of(codes), 4, count, tensor_of(table.named("t"))), 0, shape);
            const Box box = random_box(dice, shape);
            const auto wanted = tabulated(box, [&](const Dims& index) {
                const std::int64_t place = index[0] * shape[1] + index[1];
                const auto byte = static_cast<unsigned char>(codes.bytes[place / 2]);
                return table.values[place % 2 == 0 ? byte / 16 : byte % 16];
            });
            QVERIFY2(floats_in(reader.read(real, box)) == wanted, std::to_string(seed).c_str());
        }
    }

    void the_portable_kernel_adds_the_same_product() {
        Dice dice(1);
        const Floats left = random_floats(dice, {9, 1, 5});
        const Floats right = random_floats(dice, {5, 1100});
        const auto wanted = tabulated(Box::whole({9, 1100}), [&](const Dims& at) {
            float sum = 0;
            for (std::int64_t k = 0; k < 5; ++k) sum += left.at({at[0], 0, k}) * right.at({k, at[1]});
            return 1 + 2 * sum;
        });
        for (const Arithmetic* arithmetic : {&portable_arithmetic(), &cpu_arithmetic()}) {
            std::vector<float> into(wanted.size(), 1);
            arithmetic->add_low_rank(
                {9, 1100, 5, 2, left.values.data(), 5, right.values.data(), 1100, into.data(), 1100});
            QVERIFY(into == wanted);
        }
    }

    void rounding_goes_to_even_and_is_measured() {
        // Above 256 the bfloat16 numbers are 2 apart.
        const std::vector<std::uint16_t> before(32, 0x4380);
        std::vector<float> exact(32, 256);
        exact[0] = 257;
        exact[9] = 259;
        exact[31] = 257.5;
        std::vector<std::uint16_t> wanted = before;
        wanted[9] = 0x4382;
        wanted[31] = 0x4381;
        for (const Arithmetic* arithmetic : {&portable_arithmetic(), &cpu_arithmetic()}) {
            std::vector<std::uint16_t> after(32);
            const Rounding rounding{32,           DType::bfloat16, reinterpret_cast<const std::byte*>(before.data()),
                                    exact.data(), DType::bfloat16, reinterpret_cast<std::byte*>(after.data())};
            UpdateSums sums;
            QCOMPARE(arithmetic->round_update(rounding, sums), 0);
            QVERIFY(after == wanted);
            QCOMPARE(sums.before, 32 * 256.0 * 256);
            QCOMPARE(sums.update, 1 + 9 + 2.25);
            QCOMPARE(sums.error, 1 + 1 + 0.25);
            QCOMPARE(sums.changed, 2);

            std::vector<float> extreme = exact;
            extreme[1] = std::numeric_limits<float>::max();
            extreme[2] = std::bit_cast<float>(0x7fffffffU);
            Rounding again = rounding;
            again.exact = extreme.data();
            QCOMPARE(arithmetic->round_update(again, sums), 1);
            QCOMPARE(after[1], 0x7f80);
            QVERIFY((after[2] & 0x7fff) > 0x7f80);
        }
    }

    void shapes_that_disagree_are_refused() {
        const Tensor weight = broadcast_tensor("w", {4, 6});
        const LowRank narrow{broadcast_tensor("a", {1, 5, 2}), broadcast_tensor("b", {4, 1, 2})};
        VERIFY_REFUSED(updated(weight, {narrow}, DType::float32), "'a'", "'w'", "4×6");
        VERIFY_REFUSED(scaled(weight, {broadcast_tensor("s", {2, 2}), {2, 2}}), "'s'", "'w'");
        VERIFY_REFUSED(scaled(weight, {broadcast_tensor("s", {2, 2}), {0, 3}}), "'s'", "'w'");
        VERIFY_REFUSED(unflattened(weight, 1, {4, 2}), "'w'", "4×2");
    }
};

SHARDWRIGHT_SUITE(ComputedTest)

}  // namespace shardwright::test

#include "computed_test.moc"
