// How long async_save keeps a trainer waiting, beside a memcpy of its state: async-save-bench FOLDER [SIZE]
// Both use one thread. The status is 1 if the cached save takes more than 1.2 times as long.

#include <algorithm>
#include <chrono>
#include <cstring>

#include "converters/training.h"

namespace {

using namespace shardwright;
using namespace shardwright::training;

constexpr int rounds = 7;
constexpr std::int64_t tensors = 256;
constexpr std::int64_t columns = 4096;
constexpr double allowed_ratio = 1.2;

template <typename Work>
double milliseconds_of(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double median_of(std::vector<double> times) {
    std::ranges::sort(times);
    return times[times.size() / 2];
}

int measure(const std::filesystem::path& path, std::int64_t size) {
    if (std::filesystem::exists(path)) throw Error(ErrorKind::usage, "{} is in the way", path.string());
    const std::int64_t rows = std::max<std::int64_t>(size / (tensors * columns * 4), 1);
    std::vector<float> source(tensors * rows * columns, 1);
    std::vector<float> copy(source.size(), 2);
    State state;
    for (std::int64_t i = 0; i < tensors; ++i) {
        const auto part = std::span(source).subspan(i * rows * columns, rows * columns);
        state[fmt::format("layers.{}.weight", i)] =
            ShardedTensor::from_rank_offsets(TensorView::of(part, {rows, columns}), {});
    }

    const auto blocking_time = [&](Checkpointer& checkpointer) {
        const double time = milliseconds_of([&] { checkpointer.async_save(state, path); });
        checkpointer.wait();
        std::filesystem::remove_all(path);
        return time;
    };
    const auto stager = [](bool cache) { return std::make_shared<BlockingStager>(BlockingStager::Options{cache, 1}); };
    Checkpointer cached(single_process(), {.stager = stager(true)});
    Checkpointer uncached(single_process(), {.stager = stager(false)});
    blocking_time(cached);
    std::vector<double> copies(rounds);
    std::vector<double> cached_saves(rounds);
    std::vector<double> uncached_saves(rounds);
    for (int round = 0; round < rounds; ++round) {
        copies[round] = milliseconds_of([&] { std::memcpy(copy.data(), source.data(), source.size() * 4); });
        cached_saves[round] = blocking_time(cached);
        uncached_saves[round] = blocking_time(uncached);
    }
    if (copy != source) throw Error(ErrorKind::io, "the copy differs");

    const double baseline = median_of(copies);
    fmt::print("{} in {} tensors, median of {} rounds\n", format_bytes(std::ssize(source) * 4), tensors, rounds);
    const auto print = [&](std::string_view what, double time) {
        fmt::print("{:<24}{:8.1f} ms  {:5.2f}x\n", what, time, time / baseline);
    };
    print("memcpy", baseline);
    print("async_save, cached", median_of(cached_saves));
    print("async_save, not cached", median_of(uncached_saves));
    return median_of(cached_saves) <= allowed_ratio * baseline ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc < 2 || argc > 3) throw Error(ErrorKind::usage, "usage: async-save-bench FOLDER [SIZE]");
    return measure(std::filesystem::path(argv[1]) / "async-save-bench", argc == 3 ? parse_bytes(argv[2]) : gibibyte);
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 2;
}
