// What a Store that adds 2 ms to every open and read costs an export: slow-store-bench FOLDER
// It writes its own inputs, 270 MB at a time. The status is 1 if the delays add more than an eighth of their sum.

#include <fmt/format.h>

#include <chrono>

#include "tests/support/checkpoints.h"
#include "tests/support/watched_store.h"

namespace {

using namespace shardwright;
using namespace std::chrono_literals;
namespace fs = std::filesystem;

constexpr auto latency = 2ms;
constexpr double wanted_overlap = 8;

struct Case {
    const char* title;
    int tensors;
    Dims shape;
    int ranks;
};

struct Result {
    double seconds;
    test::WatchedStorage::Traffic traffic;
};

Result run_export(const fs::path& folder, std::chrono::microseconds delay, int threads) {
    fs::remove_all(folder / "out");
    test::WatchedStorage storage(delay);
    const auto start = std::chrono::steady_clock::now();
    test::write(storage.open(folder / "source"), "safetensors", folder / "out", {}, {.threads = threads});
    return {std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), storage.take_traffic()};
}

bool measure(const fs::path& folder, const Case& shape) {
    std::vector<Tensor> tensors;
    tensors.reserve(shape.tensors);
    for (int i = 0; i < shape.tensors; ++i) {
        tensors.push_back(test::broadcast_tensor(fmt::format("block{}.weight", i), shape.shape));
    }
    fs::remove_all(folder / "source");
    test::write(test::checkpoint_of(tensors), "dcp", folder / "source", {Layout{Mesh({{"fsdp", shape.ranks}})}});

    const Result local = run_export(folder, 0ms, 0);
    const Result fixed = run_export(folder, latency, 2);
    const Result grown = run_export(folder, latency, 0);
    fmt::print("| {} | {} | {} | {:.2f} s | {:.2f} s | {:.2f} s | {} |\n", shape.title, shape.tensors * shape.ranks,
               grown.traffic.calls, local.seconds, fixed.seconds, grown.seconds, grown.traffic.most_in_flight);
    std::fflush(stdout);
    return grown.seconds - local.seconds <=
           std::chrono::duration<double>(grown.traffic.calls * latency).count() / wanted_overlap;
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 2) throw Error(ErrorKind::usage, "usage: slow-store-bench FOLDER");
    const fs::path folder = fs::path(argv[1]) / "slow-store-bench";
    if (!fs::create_directory(folder)) throw Error(ErrorKind::usage, "{} is in the way", folder.string());
    fmt::print("| 268 MB of DCP | Shards | Calls | No delay | 2 ms, `--threads 2` | 2 ms | Calls at once |\n");
    fmt::print("|---|---|---|---|---|---|---|\n");
    bool holds = true;
    for (const Case& shape :
         {Case{"16 tensors, 4 ranks", 16, {4096, 1024}, 4}, Case{"16 tensors, 256 ranks", 16, {4096, 1024}, 256},
          Case{"8,192 tensors, 4 ranks", 8192, {64, 128}, 4}}) {
        holds = measure(folder, shape) && holds;
    }
    fs::remove_all(folder);
    return holds ? 0 : 1;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 2;
}
