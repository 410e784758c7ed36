/// The double's calls that allocate, find and copy memory.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "tests/gpu/simulated/machine.h"

namespace shardwright::simulation {
namespace {

constexpr int poison = 0xcd;
/// The rest of a huge allocation is never touched, so it costs nothing.
constexpr std::size_t most_poisoned = std::size_t{32} << 20;
/// Keeps an overrun from reaching the next allocation.
constexpr std::size_t gap = 4096;

std::byte* map_pages(std::size_t bytes, int protection) {
    void* pages = mmap(nullptr, bytes + gap, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) throw Fault{cudaErrorMemoryAllocation, ""};
    return static_cast<std::byte*>(pages);
}

void* allocate(int gpu, std::size_t bytes) {
    Machine& state = machine();
    std::byte* content = map_pages(bytes, PROT_READ | PROT_WRITE);
    std::memset(content, poison, std::min(bytes, most_poisoned));
    std::byte* address = gpu == no_gpu ? content : map_pages(bytes, PROT_NONE);
    state.allocations[address] = {gpu, bytes, content};
    if (gpu != no_gpu) state.gpu_bytes += static_cast<std::int64_t>(bytes);
    state.record.most_gpu_bytes = std::max(state.record.most_gpu_bytes, state.gpu_bytes);
    return address;
}

/// The addresses stay reserved, so that a later use faults.
cudaError_t release(void* address, bool is_pinned) {
    Machine& state = machine();
    const std::scoped_lock lock(state.mutex);
    static_cast<void>(current_gpu());
    const auto found = state.allocations.find(static_cast<std::byte*>(address));
    if (found == state.allocations.end() || (found->second.gpu == no_gpu) != is_pinned) return cudaErrorInvalidValue;
    const auto [gpu, bytes, content] = found->second;
    madvise(content, bytes, MADV_DONTNEED);
    mprotect(content, bytes, PROT_NONE);
    if (!is_pinned) state.gpu_bytes -= static_cast<std::int64_t>(bytes);
    state.allocations.erase(found);
    return cudaSuccess;
}

void queue_copy(cudaStream_t stream, void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                std::size_t width, std::size_t rows, cudaMemcpyKind kind) {
    if (kind != cudaMemcpyDefault) throw Fault{cudaErrorInvalidValue, "only cudaMemcpyDefault is simulated"};
    if (width > to_pitch || width > from_pitch) throw Fault{cudaErrorInvalidPitchValue, "a row exceeds its pitch"};
    enqueue(stream, [=] {
        for (std::size_t row = 0; row < rows; ++row) {
            std::memcpy(reach(static_cast<std::byte*>(to) + row * to_pitch, width),
                        reach(static_cast<const std::byte*>(from) + row * from_pitch, width), width);
        }
        return true;
    });
}

}  // namespace

const std::pair<const std::byte* const, Allocation>* allocation_at(const void* address) {
    const auto* byte = static_cast<const std::byte*>(address);
    auto found = machine().allocations.upper_bound(byte);
    if (found == machine().allocations.begin()) return nullptr;
    --found;
    return byte < found->first + found->second.bytes ? &*found : nullptr;
}

std::optional<int> gpu_of(const void* address, std::size_t bytes) {
    const std::scoped_lock lock(machine().mutex);
    const auto* found = allocation_at(address);
    if (found == nullptr || found->second.gpu == no_gpu) return std::nullopt;
    if (static_cast<const std::byte*>(address) + bytes > found->first + found->second.bytes) return std::nullopt;
    return found->second.gpu;
}

std::byte* reach(const void* address, std::size_t bytes) {
    const std::scoped_lock lock(machine().mutex);
    const auto* found = allocation_at(address);
    if (found == nullptr) return static_cast<std::byte*>(const_cast<void*>(address));
    const std::size_t offset = static_cast<const std::byte*>(address) - found->first;
    if (offset + bytes > found->second.bytes) throw Fault{cudaErrorIllegalAddress, "a range leaves its allocation"};
    return found->second.content + offset;
}

std::int64_t live_allocations() {
    const std::scoped_lock lock(machine().mutex);
    return std::ssize(machine().allocations);
}

}  // namespace shardwright::simulation

using namespace shardwright::simulation;

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
    return call_on_gpu(__func__, [&](int gpu) { *address = allocate(gpu, bytes); });
}

cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
    return call_on_gpu(__func__, [&](int) { *address = allocate(no_gpu, bytes); });
}

cudaError_t cudaFree(void* address) {
    return release(address, false);
}

cudaError_t cudaFreeHost(void* address) {
    return release(address, true);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
    return call_on_gpu(__func__, [&](int gpu) {
        *attributes = {};
        attributes->device = cudaInvalidDeviceId;
        const auto* found = allocation_at(address);
        if (found == nullptr) return;
        const bool is_pinned = found->second.gpu == no_gpu;
        attributes->type = is_pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
        attributes->device = is_pinned ? gpu : found->second.gpu;
        if (attributes->device == gpu) attributes->devicePointer = const_cast<void*>(address);
        if (is_pinned) attributes->hostPointer = const_cast<void*>(address);
    });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    return call_on_gpu(__func__, [&](int) { queue_copy(stream, to, bytes, from, bytes, bytes, 1, kind); });
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t width, std::size_t rows, cudaMemcpyKind kind, cudaStream_t stream) {
    return call_on_gpu(__func__, [&](int) { queue_copy(stream, to, to_pitch, from, from_pitch, width, rows, kind); });
}

cudaError_t cudaMemsetAsync(void* address, int value, std::size_t bytes, cudaStream_t stream) {
    return call_on_gpu(__func__, [&](int gpu) {
        if (gpu_of(address, bytes) != gpu) throw Fault{cudaErrorInvalidValue, "the memory is not this GPU's"};
        enqueue(stream, [=] {
            std::memset(reach(address, bytes), value, bytes);
            return true;
        });
    });
}
