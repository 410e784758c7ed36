/// NCCL going wrong, which only the double can be made to do.

#include <cstdlib>

#include "tests/gpu/ranks.h"
#include "tests/gpu/simulated/simulation.h"

namespace shardwright::test {
namespace {

using namespace training;
using namespace std::chrono_literals;

/// The Error that all ranks get from passing messages round a ring, when the double has the fault `fault`.
std::string failure_with(const std::string& fault, const std::vector<int>& gpus,
                         std::chrono::milliseconds timeout = 60s) {
    ::setenv("SIMULATED_NCCL_FAULT", fault.c_str(), 1);
    std::string failure = on_ranks(static_cast<int>(gpus.size()), [&](Communicator& threads) {
        const int gpu = gpus[threads.rank()];
        NcclCommunicator ranks(threads, gpu, {.timeout = timeout});
        ranks.exchange(Ring(ranks, cuda_device(gpu), 100).transfers());
    });
    ::unsetenv("SIMULATED_NCCL_FAULT");
    describe_case(fmt::format("{}: {}", fault, failure));
    EXPECT_EQUAL(simulation::queued_work(), 0);
    return failure;
}

GPU_CHECK(each_failed_call_of_nccl_is_named) {
    for (const std::string call : {"ncclGetUniqueId", "ncclCommInitRankConfig", "ncclCommGetAsyncError", "ncclSend",
                                   "ncclRecv", "ncclGroupEnd"}) {
        EXPECT_EQUAL(failure_with(call + ":0", {1}),
                     call + " failed on GPU 1: unhandled system error: a simulated fault");
    }
}

GPU_CHECK(a_failed_nccl_group_is_closed_for_whoever_uses_the_thread_next) {
    const auto pass_to_itself = [] {
        NcclCommunicator ranks(single_process(), 0);
        const Ring ring(ranks, cuda_device(0), 100);
        try {
            ranks.exchange(ring.transfers());
        } catch (const Error&) {
            return false;
        }
        return ring.has_arrived();
    };
    ::setenv("SIMULATED_NCCL_FAULT", "ncclRecv:0", 1);
    const bool has_worked = pass_to_itself();
    ::unsetenv("SIMULATED_NCCL_FAULT");
    EXPECT(!has_worked && pass_to_itself());
}

GPU_CHECK(an_asynchronous_error_of_nccl_is_reported_rather_than_the_timeout_that_it_causes) {
    EXPECT(failure_with("async:1", {0, 1}, 2s).starts_with("rank 1: a group of ncclSend and ncclRecv failed on GPU 1"));
}

GPU_CHECK(a_rank_that_never_joins_nccl_is_a_timeout) {
    EXPECT(failure_with("absent:1", {0, 1}, 100ms).starts_with("rank 0: NCCL was still connecting after"));
}

GPU_CHECK(nccl_needs_a_gpu_for_each_rank) {
    EXPECT(failure_with("", {1, 1}).ends_with("Duplicate GPU detected"));
    EXPECT(failure_with("", {0, 9}).starts_with("rank 1: There is no GPU 9"));
}

GPU_CHECK(nccl_makes_no_context_on_another_ranks_gpu) {
    simulation::reset();
    EXPECT_EQUAL(failure_with("", {1}), "");
    EXPECT(simulation::record().with_context == std::set{1});
}

}  // namespace
}  // namespace shardwright::test
