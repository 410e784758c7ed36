#include <utility>

#include "core/gpu/cuda.h"
#include "core/training/cuda_stager.h"
#include "core/training/nccl_communicator.h"
#include "core/training/reshard.h"
#include "tests/scenarios/rank/acts.h"

namespace shardwright::test {

void work_on_gpus(Communicator& mpi, const Words& words) {
    const std::filesystem::path folder = words.at(0);
    const int gpu = mpi.rank();
    NcclCommunicator nccl(mpi, gpu, {.timeout = std::chrono::seconds(60)});
    Checkpointer checkpointer(nccl, {.stager = std::make_shared<CudaStager>(gpu)});
    Model source;
    source.device = &cuda_device(gpu);
    build_gpt(source, Grid(words.at(1), gpu), 64);
    source.fill(1);
    checkpointer.save(source.state, folder / "1");
    for (const int seed : {2, 3}) {
        source.fill(seed);
        checkpointer.async_save(source.state, folder / std::to_string(seed));
    }

    Model target;
    target.device = source.device;
    build_gpt(target, Grid(words.at(2), gpu), 64);
    std::int64_t sent = 0;
    const auto has_used_nccl = [&] {
        return sum_over(mpi, nccl.bytes_sent() - std::exchange(sent, nccl.bytes_sent())) > 0;
    };
    source.fill(4);
    checkpointer.load(target.state, folder / "1");
    target.check(1);
    checkpointer.load(target.state, folder / "2", {.fully_parallel = true});
    target.check(2);
    require(has_used_nccl() == (mpi.size() > 1));
    const ReshardReport report = reshard(source.state, target.state, nccl);
    target.check(4);
    require(nccl.bytes_sent() - sent == report.bytes_sent && has_used_nccl() == (mpi.size() > 1));

    source.fill(5);
    reshard(source.state, target.state, mpi);
    target.check(5);

    // Only rank 0's parts are on the host now, so one exchange goes both ways.
    Model mixed;
    mixed.device = gpu == 0 ? nullptr : source.device;
    build_gpt(mixed, Grid(words.at(1), gpu), 64);
    reshard(target.state, mixed.state, nccl);
    mixed.check(5);
}

}  // namespace shardwright::test
