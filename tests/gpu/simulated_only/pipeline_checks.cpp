/// What only the double can see of how the module uses CUDA.

#include <algorithm>
#include <thread>

#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/engine/arithmetic.h"
#include "core/engine/reductions.h"
#include "core/gpu/cuda.h"
#include "tests/gpu/arrays.h"
#include "tests/gpu/harness.h"
#include "tests/gpu/simulated/simulation.h"

namespace shardwright::test {
namespace {

constexpr std::int64_t chunk = 4 * kibibyte;

std::unique_ptr<Device> fresh_device(std::vector<int> gpus) {
    simulation::reset();
    return cuda_module().open({std::move(gpus), chunk});
}

/// A cast of eight chunks, in which 1 to 8 numbers overflow.
struct LongCast {
    static constexpr std::int64_t count = 8 * chunk / 4;

    std::string from;
    std::string to = std::string(2 * count, '\0');

    LongCast() {
        Dice dice(1);
        std::vector<float> numbers = random_floats(dice, count);
        for (std::int64_t i = 0; i < 8; ++i) std::fill_n(numbers.begin() + i * chunk / 4, i + 1, 1e6F);
        from = text_of(numbers);
    }

    [[nodiscard]] bool is_right_on(const Device& device) {
        return device.cast(DType::float32, DType::float16, bytes_of(from), bytes_of(to), count) == 36 &&
               to == cast_on_cpu(DType::float32, DType::float16, from);
    }
};

/// Its memory outlives what a failure leaves queued.
struct EveryOperation {
    static constexpr std::int64_t count = 2 * chunk / 4;

    std::vector<float> numbers;
    std::vector<float> result = std::vector<float>(count);
    std::string marks = std::string(count, '\0');

    EveryOperation() {
        Dice dice(2);
        numbers = random_floats(dice, count);
    }

    void run_on(const Device& device) {
        const auto* from = reinterpret_cast<const std::byte*>(numbers.data());
        auto* to = reinterpret_cast<std::byte*>(result.data());
        const Device::Buffer resident = device.allocate_resident(4 * count);
        device.gather({4, {count / 4, 2}, {4, 1}, {3, 1}}, from, to);
        device.cast(DType::float32, DType::bfloat16, from, resident.get(), count);
        static_cast<void>(device.reductions().summarize({DType::float32, from}, count));
        static_cast<void>(
            device.reductions().compare({DType::float32, from}, {DType::float32, to}, count, {}, bytes_of(marks)));
        const Arithmetic& arithmetic = device.arithmetic();
        arithmetic.add_low_rank({4, 8, 2, 1, numbers.data(), 2, numbers.data(), 9, result.data(), 10});
        arithmetic.scale_blocks({{count}, {64}, {0}, {count / 64}, 0}, numbers.data(), result.data());
        arithmetic.look_up(from, 4, 0, numbers.data(), result.data(), count);
        UpdateSums sums;
        arithmetic.round_update({count, DType::float32, from, numbers.data(), DType::bfloat16, to}, sums);
        device.synchronize();
    }
};

template <typename Work>
std::string error_of(const Work& work) {
    try {
        work();
    } catch (const Error& error) {
        return error.what();
    }
    return "";
}

GPU_CHECK(every_wait_of_the_pipeline_is_needed) {
    EXPECT(LongCast().is_right_on(*fresh_device({0})));
    const std::int64_t waits = simulation::record().waits;
    EXPECT_EQUAL(waits, 8);
    for (std::int64_t wait = 1; wait <= waits; ++wait) {
        describe_case(fmt::format("without wait {}", wait));
        LongCast cast;
        const auto device = fresh_device({0});
        simulation::lose_wait(wait);
        EXPECT(!cast.is_right_on(*device));
    }
}

GPU_CHECK(three_chunks_are_in_flight_at_once) {
    EXPECT(LongCast().is_right_on(*fresh_device({0})));
    EXPECT_EQUAL(simulation::record().most_busy_streams, 3);
}

GPU_CHECK(a_failure_of_any_call_is_reported_and_leaves_nothing_running) {
    EveryOperation operations;
    const auto counted_device = fresh_device({1});
    operations.run_on(*counted_device);
    const std::int64_t calls = simulation::record().calls;
    EXPECT(calls > 100);
    // The last only selects the GPU in order to free a buffer, and has nobody to report to.
    for (std::int64_t call = 1; call < calls; ++call) {
        describe_case(fmt::format("call {} of {}", call, calls));
        const auto device = fresh_device({1});
        simulation::fail_call(call);
        const std::string said = error_of([&] { operations.run_on(*device); });
        EXPECT(!said.empty() && said.starts_with(simulation::record().failed_call));
        EXPECT_EQUAL(simulation::queued_work(), 0);
        if (call % 16 == 0) EXPECT(LongCast().is_right_on(*device));
    }
}

GPU_CHECK(a_kernels_fault_fails_every_later_operation) {
    const auto device = fresh_device({0});
    const Device::Buffer small = device->allocate_resident(64);
    std::string into(128, '\0');
    const auto overrun = [&] { device->gather({1, {2, 64}, {4000, 1}, {64, 1}}, small.get(), bytes_of(into)); };
    EXPECT(error_of(overrun).find("cudaErrorIllegalAddress") != std::string::npos);
    EXPECT(error_of([&] { EveryOperation().run_on(*device); }).find("cudaErrorIllegalAddress") != std::string::npos);
    simulation::reset();
}

GPU_CHECK(no_context_is_made_on_another_gpu) {
    auto device = fresh_device({1});
    EveryOperation().run_on(*device);
    Device::Buffer resident = device->allocate_resident(8);
    std::thread([buffer = std::move(resident), owned = std::move(device)] {}).join();
    EXPECT(simulation::record().with_context == std::set{1});
}

GPU_CHECK(the_callers_gpu_stays_current) {
    const auto device = fresh_device({0});
    EXPECT(cudaSetDevice(1) == cudaSuccess);
    EveryOperation().run_on(*device);
    EXPECT_EQUAL(simulation::gpu_of(cudaStream_t{}), 1);
}

GPU_CHECK(memory_of_a_gpu_that_is_not_the_devices_is_refused) {
    const Device::Buffer foreign = fresh_device({1})->allocate_resident(8);
    std::string into(8, '\0');
    const auto copy = [&] { fresh_device({0})->gather({1, {8}, {1}, {1}}, foreign.get(), bytes_of(into)); };
    EXPECT(error_of(copy).find("Use cuda_device(1)") != std::string::npos);
}

GPU_CHECK(several_gpus_share_the_work_in_bounded_memory_that_is_all_given_back) {
    const std::int64_t allocations = simulation::live_allocations();
    auto device = fresh_device({0, 1});
    static_cast<void>(device->allocate_resident(1));
    const std::int64_t held_by_others = simulation::record().most_gpu_bytes;
    std::vector<Device::Buffer> borrowed(1000);
    for (Device::Buffer& buffer : borrowed) buffer = device->borrow_resident(chunk);
    EXPECT_EQUAL(std::ranges::count(borrowed, nullptr), 1000 - 2 * 32);
    parallel_for(64, 16, [&](std::size_t) { EXPECT(LongCast().is_right_on(*device)); });

    EXPECT((simulation::record().launched_on == std::set{0, 1}));
    EXPECT(simulation::record().most_gpu_bytes - held_by_others <= 2 * (80 * chunk + 2 * mebibyte));
    device.reset();
    borrowed.clear();
    EXPECT_EQUAL(simulation::live_allocations(), allocations);
}

GPU_CHECK(a_thousand_small_pieces_take_one_launch) {
    const Device& device = cuda_device(0);
    const Device::Buffer from = device.allocate_resident(100'000);
    const Device::Buffer to = device.allocate_resident(100'000);
    std::vector<Gather> pieces;
    for (std::int64_t start = 0; start < 100'000; start += 100) {
        pieces.push_back({{2, {3, 7}, {16, 1}, {7, 1}}, from.get() + start, to.get() + start});
    }
    simulation::reset();
    device.gather_all(pieces);
    EXPECT_EQUAL(simulation::record().launches, 1);
}

}  // namespace
}  // namespace shardwright::test
