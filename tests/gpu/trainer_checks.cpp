/// A trainer's state in GPU memory: staging it, and resharding it on one GPU and over NCCL.

#include <atomic>

#include "core/gpu/trainer_support.h"
#include "core/training/cuda_stager.h"
#include "core/training/reshard.h"
#include "tests/gpu/ranks.h"

namespace shardwright::test {
namespace {

using namespace training;

/// Parts of matrices whose element (row, column) is `row * columns + column`.
class Parts {
public:
    Parts(std::int64_t rows, std::int64_t columns) : shape_{rows, columns} {}

    /// Adds part `index` of `count` along `axis`. A target starts with other bytes than it should get.
    template <typename Number>
    void add(const std::string& name, const Device& device, const RankOffset& cut, bool is_target) {
        Box box = Box::whole(shape_);
        box.shape[cut.axis] /= cut.count;
        box.origin[cut.axis] = cut.index * box.shape[cut.axis];
        std::vector<Number> numbers;
        for (std::int64_t row = box.origin[0]; row < box.end(0); ++row) {
            for (std::int64_t column = box.origin[1]; column < box.end(1); ++column) {
                numbers.push_back(static_cast<Number>(row * shape_[1] + column));
            }
        }
        const std::string& right = right_.emplace_back(text_of(numbers));
        const Resident& part = parts_.emplace_back(device, is_target ? std::string(right.size(), 'x') : right);
        state[name].add(ShardedTensor{part.view(dtype_of<Number>(), box.shape), shape_, box.origin});
    }

    [[nodiscard]] bool is_right() const { return std::ranges::equal(parts_, right_, {}, &Resident::content); }

    State state;

private:
    Dims shape_;
    std::deque<Resident> parts_;
    std::vector<std::string> right_;
};

void require_nccl() {
    try {
        std::ignore = cuda_module().open_nccl_link(usable_gpus().front(), {});
    } catch (const Error& error) {
        if (error.kind() != ErrorKind::unsupported) throw;
        skip(error.what());
    }
}

/// Runs `work` with a rank on each GPU. It returns whether all that it saw was right.
void expect_on_all_gpus(const std::function<bool(NcclCommunicator&, const Device&)>& work) {
    require_nccl();
    const std::vector<int> gpus = usable_gpus();
    std::atomic<std::size_t> content_ranks = 0;
    const std::string failure = on_ranks(static_cast<int>(gpus.size()), [&](Communicator& threads) {
        const int gpu = gpus[threads.rank()];
        NcclCommunicator ranks(threads, gpu, {.timeout = std::chrono::seconds(60)});
        if (work(ranks, cuda_device(gpu))) ++content_ranks;
    });
    EXPECT_EQUAL(failure, "");
    EXPECT_EQUAL(content_ranks.load(), gpus.size());
}

GPU_CHECK(a_stager_copies_gpu_and_host_memory_into_the_buffer_that_it_keeps) {
    const int gpu = usable_gpus().back();
    CudaStager stager(gpu);
    std::vector<std::byte*> addresses;
    for (const int seed : {1, 2}) {
        Dice dice(seed);
        std::deque<Resident> parts;
        std::vector<Memory> sources;
        for (const std::int64_t bytes : {1, 4097, 17, 3'000'001}) {
            const Device& device = bytes == 17 ? cpu_device() : cuda_device(gpu);
            sources.push_back(parts.emplace_back(device, dice.bytes(bytes)).memory());
        }
        const Snapshot snapshot = stager.stage(sources);
        EXPECT(stager.should_synchronize_after_execute());
        stager.synchronize();
        for (std::size_t i = 0; i < parts.size(); ++i) {
            expect_same_bytes(
                {reinterpret_cast<const char*>(snapshot.copies[i]), static_cast<std::size_t>(sources[i].size)},
                parts[i].content());
        }
        EXPECT(addresses.empty() || addresses == snapshot.copies);
        addresses = snapshot.copies;
    }
}

DEVICE_CHECK(one_rank_reshards_and_casts_between_its_device_and_the_host) {
    Parts source(60, 84);
    Parts target(60, 84);
    for (std::int64_t i = 0; i < 4; ++i) source.add<float>("w", i < 3 ? device : cpu_device(), {1, i, 4}, false);
    for (std::int64_t i = 0; i < 3; ++i) target.add<double>("w", i > 0 ? device : cpu_device(), {0, i, 3}, true);
    reshard(source.state, target.state, single_process(), {.cast = true, .memory = 8 * kibibyte});
    EXPECT(target.is_right() && source.is_right());
}

GPU_CHECK(nccl_passes_messages_round_a_ring) {
    expect_on_all_gpus([](NcclCommunicator& ranks, const Device& device) {
        const Ring small(ranks, device, 1);
        const Ring large(ranks, device, 5'000'003);
        std::vector<Transfer> transfers = small.transfers();
        std::ranges::copy(large.transfers(), std::back_inserter(transfers));
        ranks.exchange(transfers);
        ranks.exchange({});
        return small.has_arrived() && large.has_arrived() && ranks.bytes_sent() == 5'000'004;
    });
}

GPU_CHECK(nccl_reshards_what_is_on_gpus_at_both_ends) {
    if (usable_gpus().size() < 2) skip("it needs two GPUs");
    expect_on_all_gpus([](NcclCommunicator& ranks, const Device& device) {
        const std::int64_t count = ranks.size();
        const RankOffset rows{0, ranks.rank(), count};
        const RankOffset columns{1, ranks.rank(), count};
        Parts source(50 * count, 30 * count);
        Parts target(50 * count, 30 * count);
        source.add<float>("packed", device, rows, false);
        target.add<float>("packed", device, columns, true);
        source.add<double>("cast and unpacked", device, columns, false);
        target.add<float>("cast and unpacked", device, rows, true);
        source.add<float>("from the host", cpu_device(), rows, false);
        target.add<float>("from the host", device, columns, true);
        source.add<float>("to the host", device, rows, false);
        target.add<float>("to the host", cpu_device(), columns, true);
        const ReshardReport report =
            reshard(source.state, target.state, ranks, {.cast = true, .memory = 16 * kibibyte});
        const std::int64_t of_each_tensor = (count - 1) * 50 * 30 * 4;
        return target.is_right() && source.is_right() && report.bytes_sent == 4 * of_each_tensor &&
               ranks.bytes_sent() == 2 * of_each_tensor;
    });
}

GPU_CHECK(nccl_is_aborted_when_a_message_never_comes) {
    if (usable_gpus().size() < 2) skip("it needs two GPUs");
    require_nccl();
    const std::vector<int> gpus = usable_gpus();
    // A real NCCL may take seconds to connect, and the one timeout is for that too.
    const std::chrono::seconds timeout(cuda_survey().module_path.ends_with("-simulated.so") ? 2 : 30);
    std::atomic<int> working_gpus = 0;
    const std::string failure = on_ranks(2, [&](Communicator& threads) {
        const int gpu = gpus[threads.rank()];
        NcclCommunicator ranks(threads, gpu, {.timeout = timeout});
        const Ring ring(ranks, cuda_device(gpu), 100);
        try {
            ranks.exchange(ranks.rank() == 1 ? std::vector{ring.transfers().back()} : std::vector<Transfer>());
        } catch (const Error&) {
            cuda_device(gpu).synchronize();
            if (ring.received.content() == std::string(100, 'x')) ++working_gpus;
        }
        ranks.exchange({});
    });
    describe_case(failure);
    EXPECT(failure.starts_with("NCCL was aborted earlier: rank 1: NCCL was still exchanging after"));
    EXPECT_EQUAL(working_gpus.load(), 2);
}

}  // namespace
}  // namespace shardwright::test
