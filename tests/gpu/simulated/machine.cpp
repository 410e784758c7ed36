/// The machine's state, and the calls that are about GPUs, contexts and errors.

#include "tests/gpu/simulated/machine.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "gpu/driver.h"

namespace shardwright::simulation {

int number_in_environment(const char* name, int otherwise) {
    const char* text = std::getenv(name);
    return text == nullptr ? otherwise : std::stoi(text);
}

Machine& machine() {
    // Buffers are still let go while static objects are destroyed.
    static Machine& one = []() -> Machine& {
        auto* made = new Machine;
        made->gpus = number_in_environment("SIMULATED_GPUS", 2);
        return *made;
    }();
    return one;
}

int& context() {
    thread_local int gpu = no_gpu;
    return gpu;
}

int current_gpu() {
    if (context() == no_gpu) context() = 0;
    machine().record.with_context.insert(context());
    return context();
}

cudaError_t call(const char* name, const std::function<void()>& body) {
    static const char* const always_failing = std::getenv("SIMULATED_FAILURE");
    Machine& state = machine();
    const std::scoped_lock lock(state.mutex);
    if (++state.record.calls == state.failing_call ||
        (always_failing != nullptr && std::strcmp(name, always_failing) == 0)) {
        state.record.failed_call = name;
        return std::strstr(name, "lloc") != nullptr ? cudaErrorMemoryAllocation : cudaErrorUnknown;
    }
    try {
        body();
        return cudaSuccess;
    } catch (const Fault& fault) {
        if (!fault.cause.empty()) std::fprintf(stderr, "simulated %s: %s\n", name, fault.cause.c_str());
        return fault.status;
    }
}

cudaError_t call_on_gpu(const char* name, const std::function<void(int)>& body) {
    return call(name, [&] {
        const int gpu = current_gpu();
        if (const cudaError_t status = machine().lasting_errors[gpu]; status != cudaSuccess) throw Fault{status, ""};
        body(gpu);
    });
}

void set_gpu_count(int count) {
    const std::scoped_lock lock(machine().mutex);
    machine().gpus = count;
}

Record record() {
    const std::scoped_lock lock(machine().mutex);
    return machine().record;
}

void fail_call(std::int64_t number) {
    const std::scoped_lock lock(machine().mutex);
    machine().failing_call = number;
}

void lose_wait(std::int64_t number) {
    const std::scoped_lock lock(machine().mutex);
    machine().lost_wait = number;
}

void reset() {
    Machine& state = machine();
    const std::scoped_lock lock(state.mutex);
    state.record = {};
    state.failing_call = state.lost_wait = 0;
    state.lasting_errors.clear();
    context() = no_gpu;
}

}  // namespace shardwright::simulation

namespace shardwright::gpu {

void* current_context() {
    return std::bit_cast<void*>(std::intptr_t{simulation::context()} - simulation::no_gpu);
}

void restore_context(void* context) noexcept {
    simulation::context() = static_cast<int>(std::bit_cast<std::intptr_t>(context) + simulation::no_gpu);
}

}  // namespace shardwright::gpu

using namespace shardwright::simulation;

namespace {

int driver_version() {
    return number_in_environment("SIMULATED_DRIVER", CUDART_VERSION);
}

void require_gpu(int gpu) {
    if (gpu < 0 || gpu >= machine().gpus) throw Fault{cudaErrorInvalidDevice, ""};
}

}  // namespace

cudaError_t cudaDriverGetVersion(int* version) {
    return call(__func__, [&] { *version = driver_version(); });
}

cudaError_t cudaGetDeviceCount(int* count) {
    return call(__func__, [&] {
        if (driver_version() / 1000 < CUDART_VERSION / 1000) throw Fault{cudaErrorInsufficientDriver, ""};
        if (machine().gpus == 0) throw Fault{cudaErrorNoDevice, ""};
        *count = machine().gpus;
    });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
    return call(__func__, [&] {
        require_gpu(gpu);
        const int capability = gpu + 1 == machine().gpus ? number_in_environment("SIMULATED_CAPABILITY", 90) : 90;
        *properties = {};
        std::ranges::copy(std::string_view("Simulated GPU"), properties->name);
        properties->totalGlobalMem = 16'000'000'000;
        properties->major = capability / 10;
        properties->minor = capability % 10;
    });
}

cudaError_t cudaSetDevice(int gpu) {
    return call(__func__, [&] {
        require_gpu(gpu);
        context() = gpu;
        machine().record.with_context.insert(gpu);
    });
}

const char* cudaGetErrorName(cudaError_t status) {
    switch (status) {
        case cudaErrorMemoryAllocation: return "cudaErrorMemoryAllocation";
        case cudaErrorIllegalAddress: return "cudaErrorIllegalAddress";
        case cudaErrorMisalignedAddress: return "cudaErrorMisalignedAddress";
        case cudaErrorInvalidDevice: return "cudaErrorInvalidDevice";
        case cudaErrorInvalidValue: return "cudaErrorInvalidValue";
        case cudaErrorInvalidResourceHandle: return "cudaErrorInvalidResourceHandle";
        default: return "cudaErrorUnknown";
    }
}

const char* cudaGetErrorString(cudaError_t status) {
    return status == cudaErrorMemoryAllocation ? "out of memory" : "simulated error";
}
