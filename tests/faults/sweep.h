#pragma once

#include <QTest>
#include <functional>
#include <string>
#include <vector>

#include "tests/support/dice.h"

/// How much is tried, and the counts of it.
namespace shardwright::test {

/// Whether SHARDWRIGHT_FAULTS is "all".
[[nodiscard]] bool is_full_sweep();

/// Seeded by the test function and its row, so that one row can be repeated alone.
[[nodiscard]] Dice dice_of_this_row();

/// Leaves `quick` of `cases`, or in a full sweep `full`.
template <typename Case>
std::vector<Case> sample(std::vector<Case> cases, std::size_t quick, std::size_t full = SIZE_MAX) {
    dice_of_this_row().shuffle(cases);
    cases.resize(std::min(cases.size(), is_full_sweep() ? full : quick));
    return cases;
}

void tally(const std::string& what);
void print_tallies();

/// What a judge throws.
struct Violation : std::runtime_error {
    using runtime_error::runtime_error;
};

void demand(bool holds, const std::string& otherwise);

/// Fails the test, naming `trial`, if `work` throws. The sweep goes on, so that one run shows every kind of finding.
void attempt(const std::string& trial, const std::function<void()>& work);

}  // namespace shardwright::test
