#pragma once

/// The one choice between the vector kernels and the portable ones.
namespace shardwright {

#ifdef __x86_64__

/// Only functions with this mark use the wider instructions, so the program still starts on any x86-64 processor.
#define SHARDWRIGHT_AVX2 __attribute__((target("avx2,fma,f16c,popcnt")))

/// Whether they may be called. Every processor that has AVX2 and FMA has the other two.
[[nodiscard]] inline bool has_avx2() {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

#endif

}  // namespace shardwright
