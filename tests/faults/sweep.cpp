#include "tests/faults/sweep.h"

#include <cstdio>
#include <map>

namespace shardwright::test {
namespace {

std::map<std::string, long>& tallies() {
    static std::map<std::string, long> counts;
    return counts;
}

}  // namespace

bool is_full_sweep() {
    return qgetenv("SHARDWRIGHT_FAULTS") == "all";
}

Dice dice_of_this_row() {
    return Dice(qChecksum(QByteArray(QTest::currentTestFunction()) + QTest::currentDataTag()));
}

void tally(const std::string& what) {
    ++tallies()[what];
}

void print_tallies() {
    for (const auto& [what, count] : tallies()) std::printf("%7ld  %s\n", count, what.c_str());
}

void demand(bool holds, const std::string& otherwise) {
    if (!holds) throw Violation(otherwise);
}

void attempt(const std::string& trial, const std::function<void()>& work) {
    try {
        work();
    } catch (const std::exception& failure) {
        tally("FAILED trials");
        QFAIL((trial + ": " + failure.what()).c_str());
    }
}

}  // namespace shardwright::test
