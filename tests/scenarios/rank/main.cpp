// scenario-rank ACT WORDS...: one rank of a scenario. acts.h lists the acts.

#include <iostream>

#include "core/mpi/mpi_communicator.h"
#include "tests/scenarios/rank/acts.h"

namespace {

using namespace shardwright::test;

/// The last rank skips a collective call.
void wait_in_vain(Communicator& ranks, const Words& /*words*/) {
    MpiCommunicator impatient({.timeout = std::chrono::seconds(2)});
    std::ignore = (ranks.rank() == 0 ? impatient : ranks).all_gather("");
}

}  // namespace

int main(int argc, char** argv) try {
    const std::map<std::string, void (*)(Communicator&, const Words&)> acts{
        {"save-gpt", save_gpt},
        {"reshard-gpt", reshard_gpt},
        {"load-other-spec", load_other_spec},
        {"save-async", save_async},
        {"fail-on-one-rank", fail_on_one_rank},
        {"save-in-halves", save_in_halves},
        {"reshard-live", reshard_live},
        {"work-on-gpus", work_on_gpus},
        {"count-reads", count_reads},
        {"fail-while-exchanging", fail_while_exchanging},
        {"exchange-much", exchange_much},
        {"wait-in-vain", wait_in_vain},
        {"save-step", save_step},
        {"restore-step", restore_step},
        {"restore-tunix-step", restore_tunix_step},
        {"restore-old-step", restore_old_step},
        {"die-while-saving", die_while_saving},
        {"recover", recover},
    };
    const Words words(argv + 1, argv + argc);
    const auto act = acts.at(words.at(0));
    MpiCommunicator ranks({.timeout = std::chrono::seconds(90)});
    act(ranks, {words.begin() + 1, words.end()});
    return 0;
} catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
}
