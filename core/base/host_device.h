#pragma once

/// Marks a function that the GPU's kernels call too. It may use nothing of the standard library but <cmath>.
#ifdef __CUDACC__
#define SHARDWRIGHT_HOST_DEVICE __host__ __device__
#else
#define SHARDWRIGHT_HOST_DEVICE
#endif
