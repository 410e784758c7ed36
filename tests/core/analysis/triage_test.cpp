#include "core/analysis/triage.h"

#include <cmath>
#include <random>

#include "tests/support/checkpoints.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class TriageTest : public QObject {
    Q_OBJECT

    static Tensor stack_of(const std::string& name, const Dims& shape, const std::vector<float>& numbers, Dice& dice) {
        return scattered(dice, {name, DType::float32, shape,
                                std::string(reinterpret_cast<const char*>(numbers.data()), 4 * numbers.size())});
    }

private slots:
    void each_layer_and_expert_has_the_figures_of_a_naive_loop_data() {
        QTest::addColumn<QString>("name");
        QTest::addColumn<int>("layer_axis");
        QTest::addColumn<int>("expert_axis");
        QTest::newRow("Megatron") << "decoder.layers.mlp.experts.experts.linear_fc1.weight" << 0 << 1;
        QTest::newRow("MaxText") << "params.decoder.layers.moe.wi_0" << 1 << 0;
    }

    void each_layer_and_expert_has_the_figures_of_a_naive_loop() {
        QFETCH(QString, name);
        QFETCH(int, layer_axis);
        QFETCH(int, expert_axis);
        for (unsigned seed = 0; seed < 6; ++seed) {
            Dice dice(seed);
            std::mt19937 random(seed);
            const Dims shape{3 + seed, 5, 7 + 40 * seed, 33};
            std::vector<float> lefts;
            std::vector<float> rights;
            std::map<std::pair<std::int64_t, std::int64_t>, std::array<double, 5>> sums;
            for (const Dims& at : indices_in(Box::whole(shape))) {
                const double left = lefts.emplace_back(std::normal_distribution<float>()(random));
                const bool changes = at[0] != 1 && random() % 50 == 0;
                const double right = rights.emplace_back(lefts.back() + (changes ? static_cast<float>(at[1] + 1) : 0));
                auto& [differing, gaps, left_squares, right_squares, products] =
                    sums[{at[layer_axis], at[expert_axis]}];
                differing += changes ? 1 : 0;
                gaps += (right - left) * (right - left);
                left_squares += left * left;
                right_squares += right * right;
                products += left * right;
            }
            const Checkpoint left = checkpoint_of({stack_of(name.toStdString(), shape, lefts, dice)});
            const Checkpoint right = checkpoint_of({stack_of(name.toStdString(), shape, rights, dice)});
            Progress progress;
            const Triage triage =
                Triage::of(diff(Engine({.threads = 2, .memory = mebibyte}, progress), left, right), left, right);
            QCOMPARE(triage.entries.size(), sums.size());
            for (const DiffEntry& entry : triage.entries) {
                const Cell& cell = triage.map.cells.at(entry.cell.value_or(triage.map.cells.size()));
                const auto [differing, gaps, left_squares, right_squares, products] =
                    sums.at({cell.layer.value_or(-1), cell.expert.value_or(-1)});
                QCOMPARE(static_cast<double>(entry.differing), differing);
                QCOMPARE(entry.status, differing == 0 ? DiffStatus::equal : DiffStatus::differs);
                QVERIFY(std::abs(entry.relative_l2 - std::sqrt(gaps / left_squares)) < 1e-6);
                QVERIFY(std::abs(entry.cosine - products / std::sqrt(left_squares * right_squares)) < 1e-6);
                if (entry.first_index) QCOMPARE((*entry.first_index)[layer_axis], cell.layer.value_or(-1));
            }
        }
    }
};

SHARDWRIGHT_SUITE(TriageTest)

}  // namespace shardwright::test

#include "triage_test.moc"
