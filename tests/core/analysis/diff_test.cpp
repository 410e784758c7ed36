#include "core/analysis/diff.h"

#include <cmath>

#include "core/checkpoint/value_builder.h"
#include "tests/support/matrices.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Diff diff_of(std::vector<Tensor> left, std::vector<Tensor> right, const DiffOptions& options = {}) {
    Progress progress;
    return diff(Engine({2, 128 * kibibyte}, progress), checkpoint_of(std::move(left)), checkpoint_of(std::move(right)),
                options);
}

Tensor named(const std::string& name, const Matrix& matrix) {
    return sharded(matrix.array(name), 0, 2);
}

}  // namespace

class DiffTest : public QObject {
    Q_OBJECT

    const Matrix a_ = Matrix::random(1, 8, 40);
    const Matrix b_ = Matrix::random(2, 8, 40);

private slots:
    void the_same_bits_are_equal_in_any_layout() {
        Dice dice(1);
        for (int type = 0; type <= static_cast<int>(DType::complex128); ++type) {
            for (const Dims& shape : {random_shape(dice, 9), Dims{}, Dims{3, 0}}) {
                const Array array = random_array(dice, "w", static_cast<DType>(type), shape);
                QCOMPARE(diff_of({scattered(dice, array)}, {scattered(dice, array)}).equal.size(), 1);
            }
        }
    }

    void keys_of_another_type_differ_where_both_sides_record_it() {
        ValueBuilder builder;
        const ValueBuilder::Id both = builder.list({builder.integer(0), builder.text("0")});
        const Value keys = std::move(builder).finish(both);
        const auto under = [&](const Key& key) {
            Tensor tensor = named("optimizer.state.0", a_);
            tensor.path = {{"optimizer"}, {"state"}, key};
            return std::vector{tensor};
        };
        const Key number{"0", false, {}, keys[0]};
        const Key text{"0", false, {}, keys[1]};
        const Diff found = diff_of(under(number), under(text));
        QCOMPARE(found.mismatches.size(), 1);
        QCOMPARE(found.mismatches[0].name, "optimizer.state");
        VERIFY_MENTIONS(found.mismatches[0].remark, "0 → '0'");
        QVERIFY(diff_of(under({"0", true}), under(text)).has_differences());
        QVERIFY(!diff_of(under(number), under(number)).has_differences());
        QVERIFY(!diff_of(under(number), {named("optimizer.state.0", a_)}).has_differences());
    }

    void counts_what_a_naive_loop_counts_in_each_shard() {
        Dice dice(2);
        for (int round = 0; round < 60; ++round) {
            const DType dtype =
                dice.pick<DType>({DType::bfloat16, DType::float32, DType::int64, DType::uint8, DType::complex64});
            const Array left = random_array(dice, "w", dtype, random_shape(dice, 12));
            Array right = left;
            const auto chances = dice.pick<int>({1, 5, 300});
            right.bytes.back() ^= 1;
            for (char& byte : right.bytes) byte = static_cast<char>(byte ^ (dice.one_in(chances) ? 2 : 0));
            const auto differing_in = [&](const Box& box) {
                std::vector<Dims> indices = indices_in(box);
                std::erase_if(indices, [&](const Dims& index) { return left.element(index) == right.element(index); });
                return indices;
            };

            const Comparison found = diff_of({scattered(dice, left)}, {scattered(dice, right)}).mismatches.at(0);
            const std::vector<Dims> all = differing_in(Box::whole(left.shape));
            QCOMPARE(found.differing, std::ssize(all));
            QVERIFY(found.first_index == all.front());
            std::int64_t in_shards = 0;
            for (const DifferingShard& shard : found.shards) {
                QCOMPARE(shard.differing, std::ssize(differing_in(shard.shard.box)));
                in_shards += shard.differing;
            }
            QCOMPARE(in_shards, 2 * found.differing);
        }
    }

    void gives_the_largest_and_the_relative_difference() {
        const Comparison found = diff_of({tensor_of(array_of<float>("w", DType::float32, {3}, {6, 8, 0}))},
                                         {tensor_of(array_of<float>("w", DType::float32, {3}, {6, 5, 4}))})
                                     .mismatches.at(0);
        QCOMPARE(found.max_abs, 4.0);
        QCOMPARE(found.relative_l2, 0.5);
    }

    void a_tolerance_compares_numbers_across_dtypes() {
        const auto equal = [&](std::optional<Tolerance> tolerance) {
            return diff_of({named("w", a_)}, {tensor_of(a_.array("w", DType::bfloat16))}, {tolerance}).equal.size();
        };
        QCOMPARE(equal(std::nullopt), 0);
        QCOMPARE(equal(Tolerance{0, 0.004}), 1);
        QCOMPARE(equal(Tolerance{0, 0.001}), 0);
        QCOMPARE(equal(Tolerance{0.002, 0}), 1);
    }

    void another_dtype_or_shape_is_a_mismatch_whatever_the_numbers() {
        const Matrix rounded = a_.mapped(rounded_to_bfloat16);
        QCOMPARE(
            diff_of({named("w", rounded)}, {tensor_of(rounded.array("w", DType::bfloat16))}).mismatches.at(0).differing,
            0);
        const Comparison found =
            diff_of({named("w", a_)}, {tensor_of(array_of("w", DType::float32, {320}, a_.values))}, {Tolerance{1, 1}})
                .mismatches.at(0);
        QCOMPARE(found.compared, 0);
        QCOMPARE(found.why(), "float32 8×40 → float32 320");
    }

    void finds_renamed_tensors_by_all_of_their_content() {
        Matrix nearly = b_;
        nearly.at(7, 39) += 1;
        const Diff found = diff_of({named("a", a_), named("b", b_)}, {named("x", a_), named("y", nearly)});
        QCOMPARE(found.renamed.size(), 1);
        QCOMPARE((Names{found.renamed[0].left, found.renamed[0].right}), (Names{"a", "x"}));
        QCOMPARE(found.only_left, Names{"b"});
        QCOMPARE(found.only_right, Names{"y"});
    }

    void constant_tensors_are_renamed_only_to_their_like() {
        const Matrix ones = a_.mapped([](float) { return 1.0F; });
        const Diff found = diff_of({named("h.1.ln.weight", ones), named("h.2.ln.weight", ones), named("mask", ones)},
                                   {named("b.2.norm.weight", ones), named("scale", ones)});
        QCOMPARE(found.renamed.size(), 1);
        QCOMPARE(found.renamed[0].left, "h.2.ln.weight");
    }

    void ranks_worst_first_and_folds_layers_that_differ_alike() {
        std::vector<Tensor> left;
        std::vector<Tensor> right;
        for (const float step : {0.010F, 0.011F, 0.5F, 0.012F, NAN}) {
            const std::string name = "layers." + std::to_string(left.size()) + ".w";
            left.push_back(named(name, a_));
            right.push_back(named(name, a_.mapped([&](float x) { return x + step; })));
        }
        Names announced;
        const Diff found =
            diff_of(left, right, {.on_result = [&](const Comparison& result) { announced.push_back(result.name); }});
        Names labels;
        for (const MismatchGroup& group : fold_mismatches(found.mismatches)) labels.push_back(group.label);
        QCOMPARE(labels, (Names{"layers.4.w", "layers.2.w", "layers.{0..1,3}.w"}));
        QCOMPARE(announced.size(), 6);  // The one with an explanation comes twice.
    }
};

SHARDWRIGHT_SUITE(DiffTest)

}  // namespace shardwright::test

#include "diff_test.moc"
