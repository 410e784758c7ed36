#include <algorithm>
#include <fstream>
#include <iostream>
#include <numeric>

#include "core/training/collective.h"
#include "core/training/reshard.h"
#include "tests/scenarios/rank/acts.h"

namespace shardwright::test {
namespace {

/// What the kernel says that this process has read from files and pipes. Open MPI's ranks talk through shared memory.
std::int64_t bytes_read_by_process() {
    std::ifstream file("/proc/self/io");
    std::string key;
    std::int64_t bytes = 0;
    require(file >> key >> bytes && key == "rchar:", "/proc/self/io cannot be read");
    return bytes;
}

/// Two ranks swap more numbers than are ever in flight at once. Rank 1 keeps them on `device`.
struct Swap {
    static constexpr std::int64_t count = 11'000'001;

    Swap(Communicator& ranks, const ForeignDevice& device) : peer(1 - ranks.rank()), own(count), other(count) {
        std::iota(own.begin(), own.end(), ranks.rank());
        const auto memory_of = [&](std::vector<std::int32_t>& numbers) -> Memory {
            if (ranks.rank() == 0) return {reinterpret_cast<std::byte*>(numbers.data()), 4 * count};
            return {static_cast<std::byte*>(ForeignDevice::address_of(numbers.data())), 4 * count, &device};
        };
        transfers = {{Transfer::Direction::send, peer, memory_of(own)},
                     {Transfer::Direction::receive, peer, memory_of(other)}};
        if (ranks.rank() == 1) std::ranges::reverse(transfers);
    }

    void check() {
        std::iota(own.begin(), own.end(), peer);
        require(own == other);
    }

    int peer;
    std::vector<std::int32_t> own;
    std::vector<std::int32_t> other;
    std::vector<Transfer> transfers;
};

}  // namespace

void reshard_live(Communicator& ranks, const Words& words) {
    const ForeignDevice device;
    for (const std::int64_t memory : {4 * kibibyte, 256 * mebibyte}) {
        Model source;
        Model target;
        source.device = ranks.rank() % 2 == 1 ? &device : nullptr;
        target.device = ranks.rank() % 3 == 1 ? &device : nullptr;
        build_gpt(source, Grid(words.at(0), ranks.rank()), 32);
        build_gpt(target, Grid(words.at(1), ranks.rank()), 64);
        source.fill(1);
        source.state["iteration"] = 10;
        target.state["iteration"] = 0;
        const ReshardReport report =
            reshard(source.state, target.state, ranks, {.strictness = Strictness::raise_all, .memory = memory});
        source.check(1);
        target.check(1, "*", 160);
        require(target.state.at("iteration").value().as_integer() == 10);
        require(sum_over(ranks, report.bytes_sent) == sum_over(ranks, report.bytes_received));
    }
}

void count_reads(Communicator& ranks, const Words& words) {
    constexpr std::int64_t side = 512;
    const auto cut_along = [&](Model& model, std::size_t axis, int parts) {
        Dims shape{side, side};
        shape[axis] /= parts;
        model.add("w", shape, {{axis, ranks.rank() % parts, parts}}, {.replica = ranks.rank() / parts});
    };
    Model saved;
    cut_along(saved, 0, 4);
    saved.fill(1);
    Checkpointer checkpointer(ranks, {.engine = {.memory = 256 * kibibyte}});
    checkpointer.save(saved.state, words.at(0));
    for (const bool parallel : {false, true}) {
        Model loaded;
        cut_along(loaded, 1, 2);
        const std::int64_t before = bytes_read_by_process();
        const std::int64_t reported =
            checkpointer.load(loaded.state, words[0], {.fully_parallel = parallel}).bytes_read;
        const std::int64_t measured = bytes_read_by_process() - before;
        loaded.check(1);
        const std::string line = fmt::format("{} {}\n", reported, measured);
        for (const std::string& one : ranks.all_gather(line)) {
            if (ranks.rank() == 0) std::cout << one;
        }
    }
}

void exchange_much(Communicator& ranks, const Words& /*words*/) {
    const ForeignDevice device;
    Swap swap(ranks, device);
    ranks.exchange(swap.transfers);
    swap.check();
}

void fail_while_exchanging(Communicator& ranks, const Words& /*words*/) {
    ForeignDevice device;
    Swap swap(ranks, device);
    // Rank 1's device is asked for 11 messages that arrive, and for 11 that leave.
    for (const int failing_copy : {1, 22}) {
        int copies = 0;
        device.before_copy = [&] {
            if (++copies == failing_copy) throw Error(ErrorKind::io, "the device is lost");
        };
        const std::string failure =
            failure_of([&] { run_together(ranks, "swapping", [&] { ranks.exchange(swap.transfers); }); });
        require(failure == "rank 1: the device is lost", failure);
    }
    device.before_copy = [] {};
    std::ranges::fill(swap.other, 0);
    ranks.exchange(swap.transfers);
    swap.check();
}

}  // namespace shardwright::test
