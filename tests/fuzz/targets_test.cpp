#include "tests/fuzz/targets.h"

#include <algorithm>

#include "tests/support/dice.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

std::string mutated(Dice& dice, std::string bytes) {
    for (std::int64_t edits = dice.between(1, 3); edits > 0 && !bytes.empty(); --edits) {
        const std::int64_t at = dice.between(0, std::ssize(bytes) - 1);
        bytes.replace(at, dice.one_in(4) ? dice.between(0, 4) : 1, dice.bytes(1));
    }
    return bytes;
}

}  // namespace

class FuzzTargetsTest : public QObject {
    Q_OBJECT

private slots:
    void most_seeds_are_taken_and_their_mutations_at_worst_refused_data() {
        QTest::addColumn<int>("number");
        for (int number = 0; const fuzz::Target& target : fuzz::targets()) {
            QTest::newRow(std::string(target.name).c_str()) << number++;
        }
    }
    void most_seeds_are_taken_and_their_mutations_at_worst_refused() {
        QFETCH(int, number);
        const fuzz::Target& target = fuzz::targets()[number];
        const fuzz::Seeds seeds = target.seeds();
        // Some are of fixtures that are damaged on purpose.
        const auto taken = std::ranges::count_if(seeds, [&](const std::string& seed) { return target.takes(seed); });
        QVERIFY2(2 * taken > std::ssize(seeds), qPrintable(QString("%1 of %2").arg(taken).arg(seeds.size())));

        Dice dice(number);
        int refused = 0;
        for (int round = 0; round < 200; ++round) refused += target.takes(mutated(dice, dice.pick(seeds))) ? 0 : 1;
        QVERIFY(refused > 0);
    }
};

SHARDWRIGHT_SUITE(FuzzTargetsTest)

}  // namespace shardwright::test

#include "targets_test.moc"
