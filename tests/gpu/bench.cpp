/// gpu-bench [SIZE]: times the CUDA Device on its first GPU against plain transfers of SIZE bytes, by the host's clock.
/// It ends with 1 if a target is missed.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>

#include "core/base/error.h"
#include "core/engine/arithmetic.h"
#include "core/engine/reductions.h"
#include "core/gpu/cuda.h"
#include "tests/gpu/arrays.h"

namespace shardwright::test {
namespace {

constexpr int rounds = 5;
constexpr double target = 0.8;
/// A row of a shard: 4,096 bfloat16.
constexpr std::int64_t columns = 4096;
constexpr std::int64_t row_bytes = 2 * columns;

/// The first round only warms up.
double best_seconds(const std::function<void()>& work) {
    work();
    double best = std::numeric_limits<double>::infinity();
    for (int round = 0; round < rounds; ++round) {
        const auto start = std::chrono::steady_clock::now();
        work();
        best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best;
}

void transfer(void* to, const void* from, std::int64_t bytes) {
    cudaError_t status = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, nullptr);
    if (status == cudaSuccess) status = cudaStreamSynchronize(nullptr);
    if (status != cudaSuccess) throw Error(ErrorKind::device, "a transfer failed: {}", cudaGetErrorString(status));
}

class Bench {
public:
    Bench(const Device& device, std::int64_t rows)
        : device_(device),
          rows_(rows),
          bytes_(rows * row_bytes),
          host_from_(device.allocate(bytes_)),
          host_to_(device.allocate(bytes_)),
          from_(device.allocate_resident(2 * bytes_)),
          to_(device.allocate_resident(bytes_)) {
        Dice dice(1);
        const std::string row = cast_on_cpu(DType::float32, DType::bfloat16, text_of(random_floats(dice, columns)));
        for (std::int64_t i = 0; i < rows; ++i) std::memcpy(host_from_.get() + i * row_bytes, row.data(), row_bytes);
        for (const std::int64_t half : {0, 1}) transfer(from_.get() + half * bytes_, host_from_.get(), bytes_);
    }

    void time_kernels() {
        begin("A device-to-device copy", [&] { transfer(to_.get(), from_.get(), bytes_); });
        const Gather shard{{2, {rows_, columns}, {2 * columns, 1}, {columns, 1}}, from_.get(), to_.get()};
        report("gather: half of each row", true, gathering({shard}));
        const StridedCopy heads{2, {32, rows_, 128}, {128, 2 * columns, 1}, {rows_ * 128, 128, 1}};
        report("gather: three axes, runs of 256 bytes", true, gathering({{heads, from_.get(), to_.get()}}));

        std::vector<Gather> pieces;
        for (std::int64_t row = 0; row < rows_; row += 32) pieces.push_back(shard.slice(0, row, 32));
        report("gather: pieces of 256 KiB", false, gathering(pieces));
        report("gather: aligned to 2 bytes only", false, gathering({{shard.copy, from_.get() + 2, to_.get()}}));
        const StridedCopy transpose{2, {columns, rows_}, {1, columns}, {rows_, 1}};
        report("gather: a transpose", false, gathering({{transpose, from_.get(), to_.get()}}));
        report("gather: half of each row, bf16 to f16", false,
               gathering({{shard.copy, from_.get(), to_.get(), Gather::Cast{DType::bfloat16, DType::float16}}}));
    }

    void time_pipeline() {
        const std::byte* from = host_from_.get();
        std::byte* to = host_to_.get();
        const std::int64_t count = bytes_ / 4;
        begin("An upload from pinned memory", [&] { transfer(to_.get(), from, bytes_); });
        report("pipeline: cast f32 to bf16, and download", true,
               [&] { device_.cast(DType::float32, DType::bfloat16, from, to, count); });
        report("pipeline: compare bf16", true, [&] {
            const Elements left{DType::bfloat16, from};
            static_cast<void>(device_.reductions().compare(left, left.from(count), count, {}, to));
        });
        report("pipeline: statistics of bf16", false,
               [&] { static_cast<void>(device_.reductions().summarize({DType::bfloat16, from}, 2 * count)); });
        report("pipeline: scatter rows into pinned memory", false,
               gathering({{{2, {rows_, columns - 64}, {columns, 1}, {columns, 1}}, from, to}}));
    }

    [[nodiscard]] bool has_met_targets() const { return has_met_targets_; }

private:
    [[nodiscard]] std::function<void()> gathering(std::vector<Gather> pieces) const {
        return [this, pieces = std::move(pieces)] { device_.gather_all(pieces); };
    }

    [[nodiscard]] double gigabytes_per_second(double seconds) const {
        return static_cast<double>(bytes_) / seconds / 1e9;
    }

    void begin(const char* name, const std::function<void()>& work) {
        baseline_ = best_seconds(work);
        fmt::print("{:46} {:8.1f} GB/s\n", name, gigabytes_per_second(baseline_));
    }

    void report(const char* name, bool has_target, const std::function<void()>& work) {
        const double seconds = best_seconds(work);
        const bool is_missed = has_target && baseline_ / seconds < target;
        has_met_targets_ = has_met_targets_ && !is_missed;
        fmt::print("  {:44} {:8.1f} GB/s {:5.0f} %{}\n", name, gigabytes_per_second(seconds), 100 * baseline_ / seconds,
                   has_target ? fmt::format("  target {:.0f} %: {}", 100 * target, is_missed ? "MISSED" : "met") : "");
    }

    const Device& device_;
    std::int64_t rows_;
    std::int64_t bytes_;
    Device::Buffer host_from_;
    Device::Buffer host_to_;
    Device::Buffer from_;
    Device::Buffer to_;
    double baseline_ = 0;
    bool has_met_targets_ = true;
};

bool run(std::int64_t bytes) {
    const Device& device = cuda_device(0);
    const std::int64_t rows = std::max<std::int64_t>(bytes / row_bytes / 32, 1) * 32;
    fmt::print("{}, {} read, best of {}\n", cuda_survey().gpus.front().name, format_bytes(rows * row_bytes), rounds);
    Bench bench(device, rows);
    bench.time_kernels();
    bench.time_pipeline();
    return bench.has_met_targets();
}

}  // namespace
}  // namespace shardwright::test

int main(int argc, char** argv) try {
    return shardwright::test::run(shardwright::parse_bytes(argc > 1 ? argv[1] : "1GiB")) ? 0 : 1;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 2;
}
