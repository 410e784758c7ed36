#include <cmath>

#include "core/analysis/diff.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/stored_tensor.h"
#include "tests/support/matrices.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

constexpr std::int64_t rows = 96;
constexpr std::int64_t columns = 160;

/// "kind: text" for each mismatch, or "none", in the order of their names. The sides are sharded differently, and a
/// tensor takes many tiles.
Names explanations(const std::vector<Array>& lefts, const std::vector<Array>& rights,
                   std::optional<Tolerance> tolerance = {}) {
    Checkpoint left;
    Checkpoint right;
    for (const Array& array : lefts) left.tensors.push_back(sharded(array, 1, 2));
    for (const Array& array : rights) right.tensors.push_back(sharded(array, 0, 4));
    Progress progress;
    Diff found = diff(Engine({2, 64 * kibibyte}, progress), left, right, {tolerance});
    std::ranges::sort(found.mismatches, {}, &Comparison::name);
    Names texts;
    for (const Comparison& result : found.mismatches) {
        texts.push_back(result.explanation ? std::string(name_of(result.explanation->kind)) + ": " + result.why()
                                           : "none");
    }
    return texts;
}

std::string explanation(const Matrix& left, const Matrix& right, DType right_type = DType::float32) {
    return explanations({left.array()}, {right.array("w", right_type)}).at(0);
}

/// The explanation or the remark, with each side cast to a dtype.
std::string why(const Matrix& left, DType left_type, const Matrix& right, DType right_type) {
    Progress progress;
    return diff(Engine({}, progress), cast(checkpoint_of({sharded(left.array(), 1, 2)}), left_type),
                cast(checkpoint_of({sharded(right.array(), 0, 4)}), right_type))
        .mismatches.at(0)
        .why();
}

/// Exchanges two numbers in the last row. That keeps the norm and is far from any sample, so only a check of all the
/// data can tell.
Matrix nearly(Matrix matrix) {
    std::swap(matrix.at(matrix.rows - 1, matrix.columns - 1), matrix.at(matrix.rows - 1, matrix.columns - 2));
    return matrix;
}

Matrix transposed(const Matrix& matrix) {
    return Matrix::of(matrix.columns, matrix.rows, [&](auto row, auto column) { return matrix.at(column, row); });
}

/// Counts the bytes that are read from it.
class CountingSource final : public ByteSource {
public:
    explicit CountingSource(std::string bytes) : ByteSource("counted", "counted"), bytes_(std::move(bytes)) {}

    [[nodiscard]] std::int64_t size() const override { return std::ssize(bytes_); }

    mutable std::atomic<std::int64_t> bytes_read = 0;

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        std::memcpy(into.data(), bytes_.data() + offset, into.size());
        bytes_read += std::ssize(into);
    }

    std::string bytes_;
};

}  // namespace

class ExplainTest : public QObject {
    Q_OBJECT

    const Matrix weights_ = Matrix::random(1, rows, columns);
    const Matrix others_ = Matrix::random(2, rows, columns);

    [[nodiscard]] Matrix after_step(float size) const {
        return Matrix::of(rows, columns, [&](auto row, auto column) {
            return weights_.at(row, column) + size * others_.at(row, column);
        });
    }

private slots:
    void one_shard() {
        Matrix right = Matrix::of(
            rows, columns, [&](auto row, auto column) { return (row / 24 == 2 ? others_ : weights_).at(row, column); });
        QCOMPARE(explanation(weights_, right),
                 "one-shard: All differences lie in one shard of the right (rank 2, rank2)");
        right.at(72, 0) += 1;
        QCOMPARE(explanation(weights_, right), "none");
    }

    void transposed_matrix() {
        for (const Matrix& left : {weights_, Matrix::random(3, columns, columns)}) {
            QCOMPARE(explanation(left, transposed(left)), "transposed: Transposed");
            QCOMPARE(explanation(left, nearly(transposed(left))), "none");
        }
        VERIFY_MENTIONS(explanation(weights_, transposed(weights_), DType::bfloat16),
                        "transposed: ", "float32 to bfloat16");
        const Matrix noisy = transposed(after_step(1e-4F));
        QCOMPARE(explanations({weights_.array()}, {noisy.array()}, Tolerance{1e-3, 0}),
                 Names{"transposed: Transposed within the tolerance"});
    }

    void cast() {
        QCOMPARE(explanation(weights_, weights_, DType::bfloat16), "cast: Equal after a cast from float32 to bfloat16");
        QCOMPARE(explanations({weights_.array("w", DType::bfloat16)}, {weights_.array()}),
                 Names{"cast: Equal after a cast from float32 to bfloat16"});
        QCOMPARE(explanation(weights_, nearly(weights_), DType::bfloat16), "none");
    }

    void cast_and_back() {
        const Matrix rounded = weights_.mapped(rounded_to_bfloat16);
        QCOMPARE(explanation(weights_, rounded), "cast: Equal after a cast of the left to bfloat16 and back");
        QCOMPARE(explanation(weights_, nearly(rounded)), "none");
        Dice dice(1);
        const Matrix tuned = rounded.mapped([&](float x) { return x * (dice.one_in(2) ? 1.00001F : 0.99999F); });
        QCOMPARE(explanation(rounded, tuned), "none");
    }

    void padded() {
        const Matrix longer = Matrix::of(
            rows + 32, columns, [&](auto row, auto column) { return row < rows ? weights_.at(row, column) : 7.0F; });
        QCOMPARE(explanation(longer, weights_), "padded: Equal in the first 96 rows; left has 32 more, not all zeros");
        VERIFY_MENTIONS(explanation(weights_, longer, DType::bfloat16), "padded: ", "after a cast",
                        "right has 32 more");
        QCOMPARE(explanation(longer, nearly(weights_)), "none");
    }

    void a_cast_names_what_it_loses() {
        constexpr DType wide = DType::float32;
        constexpr DType half = DType::float16;
        QCOMPARE(why(weights_, wide, weights_, half), "Equal after a cast from float32 to float16");
        const Matrix tiny = weights_.mapped([](float x) { return x * 1e-10F; });
        VERIFY_MENTIONS(why(tiny, wide, tiny, half), "after a cast",
                        "On the right, all non-zero numbers have become zeros");
        VERIFY_MENTIONS(why(tiny, half, transposed(tiny), wide), "Transposed", "On the left, all non-zero");
        const Matrix mixed = Matrix::of(
            rows, columns, [&](auto row, auto column) { return (row < 24 ? weights_ : tiny).at(row, column); });
        VERIFY_MENTIONS(why(mixed, wide, mixed, half), "75 % of the non-zero numbers");
        Matrix huge = weights_;
        huge.at(3, 5) = 1e6F;
        VERIFY_MENTIONS(why(huge, wide, transposed(huge), half), "Transposed", "1 non-finite value");
    }

    void extra_rows_are_looked_at() {
        const auto extended = [&](std::int64_t more, const Matrix& filler) {
            return Matrix::of(rows + more, columns, [&](auto row, auto column) {
                return (row < rows ? weights_ : filler).at(row % rows, column);
            });
        };
        QCOMPARE(explanation(weights_, extended(4, others_.mapped([](float) { return NAN; }))),
                 "non-finite: Equal in the first 96 rows; right has 4 more, with 640 non-finite values");
        VERIFY_MENTIONS(explanation(weights_, extended(160, others_.mapped([](float) { return 0.0F; }))),
                        "padded: ", "160 more, all zeros");
        VERIFY_MENTIONS(explanation(extended(92, others_), weights_), "padded: ", "92 more, not all zeros");
        QCOMPARE(explanation(extended(96, others_), weights_), "none");
        VERIFY_MENTIONS(why(extended(96, others_), DType::float32, weights_, DType::float32), "first 96 rows",
                        "too many for padding");
    }

    void a_factor_must_show_above_the_rounding() {
        const auto is_scaled = [](const Matrix& left, const Matrix& right, DType dtype) {
            return why(left, dtype, right, dtype).starts_with("Scaled");
        };
        QVERIFY(!is_scaled(weights_.mapped([](float x) { return x > 0 ? 0x1p-24F : 0; }),
                           others_.mapped([](float x) { return x > 0.5F ? 0x1p-24F : 0; }), DType::float16));
        const Matrix subnormal = weights_.mapped([](float x) { return x * 0x1p-16F; });
        QVERIFY(is_scaled(subnormal, subnormal.mapped([](float x) { return x / 2; }), DType::float16));
        const Matrix norm = weights_.mapped([](float x) { return 1 + x / 32; });
        QVERIFY(!is_scaled(norm, norm.mapped([](float x) { return x + 0x1p-5F; }), DType::bfloat16));
        QVERIFY(is_scaled(norm, norm.mapped([](float x) { return x * 2; }), DType::bfloat16));
    }

    void scaled() {
        for (const auto& [factor, text] : {std::pair(0.125F, "× 0.125,"), {-3.0F, "× -3,"}, {1.001F, "× 1.001,"}}) {
            const Matrix right = weights_.mapped([by = factor](float x) { return x * by; });
            VERIFY_MENTIONS(explanation(weights_, right), "scaled: ", text);
            QCOMPARE(explanation(weights_, nearly(right)), "none");
        }
        VERIFY_MENTIONS(explanation(weights_, weights_.mapped([](float x) { return x * 0.3F; }), DType::bfloat16),
                        "scaled: ", "× 0.3,");
    }

    void constants_are_not_called_scaled() {
        QCOMPARE(explanation(weights_.mapped([](float) { return 3.0F; }), weights_.mapped([](float) { return 4.0F; })),
                 "none");
    }

    void rope_order() {
        const Matrix halved = weights_.with_rows([](auto row) { return row / 16 * 16 + row % 8 * 2 + row % 16 / 8; });
        VERIFY_MENTIONS(explanation(weights_, halved), "rope-order: ", "heads of 16 rows", "left interleaves");
        VERIFY_MENTIONS(explanation(halved, weights_), "rope-order: ", "heads of 16 rows", "right interleaves");
        VERIFY_MENTIONS(explanation(weights_, halved, DType::bfloat16), "rope-order: ", "after a cast");
        VERIFY_MENTIONS(explanation(transposed(weights_), transposed(halved)), "rope-order: ", "16 columns");
        QCOMPARE(explanation(weights_, nearly(halved)), "none");
    }

    void gate_and_up_exchanged() {
        const Matrix right = weights_.with_rows([](auto row) { return (row + rows / 2) % rows; });
        VERIFY_MENTIONS(explanation(weights_, right), "blocks-reordered: ", "two halves");
        QCOMPARE(explanation(weights_, nearly(right)), "none");
    }

    void shards_joined_by_name() {
        const Dims order{0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9};
        const Matrix right = weights_.with_rows([&](auto row) { return order[row / 8] * 8 + row % 8; });
        VERIFY_MENTIONS(explanation(weights_, right), "blocks-reordered: ", "12 parts sorted by name");
        QCOMPARE(explanation(weights_, nearly(right)), "none");
        const Matrix twice = weights_.with_rows([&](auto row) {
            return row < 16 ? row + 80 : row < 88 ? row - 16 : row - 24;
        });
        QCOMPARE(explanation(weights_, twice), "none");
    }

    void uneven_blocks_with_repeated_rows() {
        const Matrix left = weights_.with_rows([](auto row) { return row % 3 == 0 ? 0 : row; });
        VERIFY_MENTIONS(explanation(left, left.with_rows([](auto row) { return (row + 66) % rows; })),
                        "blocks-reordered: ", "66:96, 0:66");
    }

    void swapped() {
        const std::vector<Array> lefts{weights_.array("k"), others_.array("v")};
        QCOMPARE(explanations(lefts, {others_.array("k"), weights_.array("v")}),
                 (Names{"swapped: Swapped with 'v'", "swapped: Swapped with 'k'"}));
        QCOMPARE(explanations(lefts, {others_.array("k"), nearly(weights_).array("v")}), (Names{"none", "none"}));
        const Matrix third = Matrix::random(3, rows, columns);
        VERIFY_MENTIONS(explanations({weights_.array("a"), others_.array("b"), third.array("c")},
                                     {others_.array("a"), third.array("b"), weights_.array("c")})
                            .at(0),
                        "swapped: ", "among 3", "'b'");
    }

    void swapped_with_a_cast() {
        const auto rounded = [](const Matrix& matrix, const char* name) { return matrix.array(name, DType::bfloat16); };
        const std::vector<Array> wide{weights_.array("k"), others_.array("v")};
        const std::vector<Array> swapped{rounded(others_, "k"), rounded(weights_, "v")};
        const Names expected{"swapped: Swapped with 'v', after a cast from float32 to bfloat16",
                             "swapped: Swapped with 'k', after a cast from float32 to bfloat16"};
        QCOMPARE(explanations(wide, swapped), expected);
        QCOMPARE(explanations(swapped, wide), expected);
        QCOMPARE(explanations(wide, {rounded(others_, "k"), rounded(nearly(weights_), "v")}), (Names{"none", "none"}));
        for (const std::string& found : explanations({weights_.array("k"), weights_.array("v")},
                                                     {rounded(weights_, "k"), rounded(weights_, "v")})) {
            VERIFY_MENTIONS(found, "cast: ");
        }
    }

    void non_finite() {
        Matrix right = after_step(0.01F);
        right.at(50, 7) = NAN;
        right.at(90, 1) = -INFINITY;
        QCOMPARE(explanation(weights_, right),
                 "non-finite: Right holds 1 NaN and 1 infinite value where left is finite; first at [50, 7]");
        Matrix left = weights_;
        left.at(50, 7) = NAN;
        left.at(90, 1) = -INFINITY;
        QCOMPARE(explanation(left, right), "none");
    }

    void a_training_step_has_no_explanation_and_is_read_once() {
        for (const DType dtype : {DType::float32, DType::bfloat16}) {
            const Matrix before = Matrix::random(4, 512, 512);
            Dice dice(5);
            const Matrix after =
                before.mapped([&](float x) { return 0.999F * x + (dice.one_in(2) ? 0.003F : -0.003F); });
            Tensor left = tensor_of(before.array());
            const auto file = std::make_shared<CountingSource>(before.array().bytes);
            left.source = std::make_shared<StoredTensor>(
                left.dtype, left.shape, std::vector{Shard{Box::whole(left.shape), file, 0, 0, file->size()}},
                locate_bare_shard);
            Progress progress;
            const Diff found = diff(Engine({}, progress), checkpoint_of({left}),
                                    checkpoint_of({sharded(after.array("w", dtype), 0, 4)}));
            QVERIFY(!found.mismatches.at(0).explanation);
            QVERIFY2(file->bytes_read < file->size() * 21 / 20, std::to_string(file->bytes_read).c_str());
        }
    }
};

SHARDWRIGHT_SUITE(ExplainTest)

}  // namespace shardwright::test

#include "explain_test.moc"
