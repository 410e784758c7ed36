#pragma once

#include <cstddef>
#include <cstdint>

/// All that a kernel's body needs of the machine that it runs on: a GPU under nvcc, and otherwise a simulation of one.
namespace shardwright::gpu {

#ifdef __CUDACC__

#define SHARDWRIGHT_KERNEL_CODE __device__ __forceinline__
/// An array stays in registers only if every loop over it is unrolled.
#define SHARDWRIGHT_UNROLL _Pragma("unroll")
#define SHARDWRIGHT_DO_NOT_UNROLL _Pragma("unroll 1")

/// Every access to memory goes through this.
template <typename T>
SHARDWRIGHT_KERNEL_CODE T& at(T* address) {
    __builtin_assume(__isGlobal(address));
    return *address;
}

template <typename T>
SHARDWRIGHT_KERNEL_CODE void add_atomically(T* counter, T amount) {
    atomicAdd(&at(counter), amount);
}

#else

#define SHARDWRIGHT_KERNEL_CODE inline
#define SHARDWRIGHT_UNROLL
#define SHARDWRIGHT_DO_NOT_UNROLL

/// The simulation defines it, and faults where a GPU would.
void* simulated_access(const void* address, std::size_t bytes, std::size_t alignment);

template <typename T>
T& at(T* address) {
    return *static_cast<T*>(simulated_access(address, sizeof(T), alignof(T)));
}

template <typename T>
void add_atomically(T* counter, T amount) {
    at(counter) += amount;
}

#endif

/// What one instruction can load or store.
template <int Bytes>
struct alignas(Bytes) Words {
    std::uint32_t word[Bytes / 4];
};

template <typename T>
SHARDWRIGHT_KERNEL_CODE T read(const std::byte* address) {
    return at(reinterpret_cast<const T*>(address));
}

template <typename T>
SHARDWRIGHT_KERNEL_CODE void write(std::byte* address, T value) {
    at(reinterpret_cast<T*>(address)) = value;
}

}  // namespace shardwright::gpu
