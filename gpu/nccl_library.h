#pragma once

#include <nccl.h>

namespace shardwright::gpu {

/// The calls that we make of NCCL. It is not linked, so that a machine without it loses nothing else.
struct NcclLibrary {
    decltype(&ncclGetUniqueId) get_unique_id;
    decltype(&ncclCommInitRankConfig) comm_init_rank_config;
    decltype(&ncclCommGetAsyncError) comm_get_async_error;
    decltype(&ncclCommAbort) comm_abort;
    decltype(&ncclGroupStart) group_start;
    decltype(&ncclGroupEnd) group_end;
    decltype(&ncclSend) send;
    decltype(&ncclRecv) recv;
    decltype(&ncclGetErrorString) get_error_string;
    decltype(&ncclGetLastError) get_last_error;
};

/// Loads it on the first call. Throws with the reason if it cannot.
[[nodiscard]] const NcclLibrary& nccl_library();

}  // namespace shardwright::gpu
