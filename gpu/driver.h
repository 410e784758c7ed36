#pragma once

/// The two calls of CUDA's driver for which its runtime has no equal. The driver must have been started.
namespace shardwright::gpu {

/// The calling thread's, or null if it has none.
[[nodiscard]] void* current_context();

void restore_context(void* context) noexcept;

}  // namespace shardwright::gpu
