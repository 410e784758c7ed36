/// What only the double can see of how a trainer's memory is staged and resharded.

#include <cstring>

#include "core/training/cuda_stager.h"
#include "core/training/reshard.h"
#include "tests/gpu/ranks.h"
#include "tests/gpu/simulated/simulation.h"

namespace shardwright::test {
namespace {

using namespace training;

bool holds(const Snapshot& snapshot, const std::string& content) {
    return std::memcmp(snapshot.copies.at(0), content.data(), content.size()) == 0;
}

GPU_CHECK(a_stager_only_queues_its_copies_and_into_pinned_memory) {
    const Resident part(cuda_device(1), "weights");
    simulation::reset();
    CudaStager stager(1);
    const Snapshot snapshot = stager.stage(std::vector{part.memory()});
    EXPECT(simulation::queued_work() == 1 && !holds(snapshot, "weights"));
    stager.synchronize();
    EXPECT(holds(snapshot, "weights"));
    EXPECT(simulation::record().with_context == std::set{1});
    cudaPointerAttributes attributes{};
    EXPECT(cudaPointerGetAttributes(&attributes, snapshot.copies[0]) == cudaSuccess);
    EXPECT(attributes.type == cudaMemoryTypeHost);
}

GPU_CHECK(a_stager_that_goes_leaves_no_copy_running) {
    const Resident part(cuda_device(0), "weights");
    const Snapshot snapshot = CudaStager(0).stage(std::vector{part.memory()});
    EXPECT(simulation::queued_work() == 0 && holds(snapshot, "weights"));
}

GPU_CHECK(a_stager_reports_each_failed_call_and_works_again) {
    const Resident part(cuda_device(0), "weights");
    const std::vector sources{part.memory(), part.memory()};
    for (std::int64_t call = 1;; ++call) {
        CudaStager stager(0);
        simulation::reset();
        simulation::fail_call(call);
        std::string failure;
        try {
            std::ignore = stager.stage(sources);
            stager.synchronize();
        } catch (const Error& error) {
            failure = error.what();
        }
        const std::string failed_call = simulation::record().failed_call;
        simulation::reset();
        describe_case(fmt::format("{}: {}", failed_call, failure));
        EXPECT(failure.starts_with(failed_call));
        const Snapshot snapshot = stager.stage(sources);
        stager.synchronize();
        EXPECT(holds(snapshot, "weights"));
        if (failed_call.empty()) break;
    }
}

GPU_CHECK(what_the_trainer_has_queued_is_waited_for) {
    const Resident weights(cuda_device(1), "old");
    const Resident copy(cuda_device(1), "xxx");
    cudaStream_t stream = nullptr;
    EXPECT(cudaSetDevice(1) == cudaSuccess && cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    EXPECT(cudaMemsetAsync(weights.memory().data, 'n', 3, stream) == cudaSuccess);
    State target{{"w", copy.view(DType::uint8, {3})}};
    reshard({{"w", weights.view(DType::uint8, {3})}}, target);
    EXPECT_EQUAL(copy.content(), "nnn");
    EXPECT(cudaStreamDestroy(stream) == cudaSuccess);
}

}  // namespace
}  // namespace shardwright::test
