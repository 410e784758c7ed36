#include <fmt/core.h>

#include "tests/scenarios/site.h"
#include "tests/support/places.h"

namespace shardwright::test {
namespace {

const Names replicas{"--synthetic", "1MB", "--save-as", "tp=2,dp=2", "--load-as", "pp=2,dp=2", "--fully-parallel"};

fs::path simulated_module() {
    return built_program("libshardwright-cuda-simulated.so");
}

Names simulated_gpus(int count) {
    return {"SHARDWRIGHT_CUDA_MODULE=" + simulated_module().string(), fmt::format("SIMULATED_GPUS={}", count)};
}

}  // namespace

class GpuTripsTest : public QObject {
    Q_OBJECT

private slots:
    void only_auto_falls_back_from_the_gpu() {
        const Site site;
        const Names no_module{"SHARDWRIGHT_CUDA_MODULE=" + (site / "no-module.so").string()};
        const Outcome fallen = site.validate_with(no_module, two_ranks);
        VERIFY_STATUS(fallen, 0);
        VERIFY_MENTIONS(text_of(last_check(fallen)["message"]), "host memory and MPI (", "module");
        const Outcome refused = site.validate_with(no_module, two_ranks, {"--device", "cuda"});
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "--device cuda", "module");
    }

    void each_rank_takes_a_simulated_gpu_if_all_can_have_one() {
        if (!fs::exists(simulated_module())) QSKIP("This build has no CUDA module.");
        const Site site;
        const Outcome enough = site.validate_with(simulated_gpus(4), replicas, {"--async"});
        VERIFY_STATUS(enough, 0);
        QCOMPARE(enough.json()["device"], "cuda");
        QCOMPARE(enough.json()["transport"], "nccl");

        const Outcome too_few = site.validate_with(simulated_gpus(3), replicas);
        VERIFY_STATUS(too_few, 0);
        QCOMPARE(too_few.json()["device"], "cpu");
        VERIFY_MENTIONS(text_of(last_check(too_few)["message"]), "4 ranks have 3 GPUs");
        const Outcome refused = site.validate_with(simulated_gpus(3), replicas, {"--device", "cuda"});
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "--device cuda", "4 ranks have 3 GPUs");
    }

    void nccl_is_not_named_if_it_carried_nothing() {
        if (!fs::exists(simulated_module())) QSKIP("This build has no CUDA module.");
        const Outcome outcome = Site().validate_with(simulated_gpus(4), two_ranks, {"--device", "cuda"});
        VERIFY_STATUS(outcome, 0);
        QCOMPARE(outcome.json()["transport"], "mpi");
        VERIFY_MENTIONS(text_of(last_check(outcome)["message"]), "GPU memory and MPI");
    }

    void a_fault_of_simulated_nccl_fails_the_check_and_does_not_fall_back() {
        if (!fs::exists(simulated_module())) QSKIP("This build has no CUDA module.");
        // The second arises only once parts are on their way, which shows that they do go by NCCL.
        for (const std::string fault : {"absent:1", "async:1"}) {
            const Site site;
            Names variables = simulated_gpus(4);
            variables.push_back("SIMULATED_NCCL_FAULT=" + fault);
            const Outcome outcome = site.validate_with(variables, replicas, {"--timeout", "8"});
            VERIFY_STATUS(outcome, 1);
            VERIFY_MENTIONS(text_of(last_check(outcome)["message"]),
                            fault == "absent:1" ? "NCCL was still connecting" : "rank 1: a group of ncclSend");
            QCOMPARE(outcome.json()["device"], "cuda");
            QCOMPARE(outcome.json()["transport"], "mpi");
            QVERIFY(site.is_clean());
        }
    }
};

SHARDWRIGHT_SUITE(GpuTripsTest)

}  // namespace shardwright::test

#include "gpu_trips_test.moc"
