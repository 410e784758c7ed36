#include "gpu/nccl_library.h"

#include <dlfcn.h>

#include "core/base/error.h"

namespace shardwright::gpu {
namespace {

/// A trainer that has loaded its own copy under this name shares it with us.
constexpr const char* file_name = "libnccl.so.2";

NcclLibrary load() {
    void* handle = ::dlopen(file_name, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
        throw Error(ErrorKind::unsupported,
                    "NCCL cannot be loaded: {}. Install it, or add its folder to LD_LIBRARY_PATH.", ::dlerror());
    }
    const auto find = [&]<typename Function>(Function*& function, const char* name) {
        function = reinterpret_cast<Function*>(::dlsym(handle, name));
        if (function != nullptr) return;
        throw Error(ErrorKind::unsupported, "{} has no {}. NCCL 2.14 or later is needed.", file_name, name);
    };
    NcclLibrary nccl{};
    find(nccl.get_unique_id, "ncclGetUniqueId");
    find(nccl.comm_init_rank_config, "ncclCommInitRankConfig");
    find(nccl.comm_get_async_error, "ncclCommGetAsyncError");
    find(nccl.comm_abort, "ncclCommAbort");
    find(nccl.group_start, "ncclGroupStart");
    find(nccl.group_end, "ncclGroupEnd");
    find(nccl.send, "ncclSend");
    find(nccl.recv, "ncclRecv");
    find(nccl.get_error_string, "ncclGetErrorString");
    find(nccl.get_last_error, "ncclGetLastError");
    return nccl;
}

}  // namespace

const NcclLibrary& nccl_library() {
    static const NcclLibrary nccl = load();
    return nccl;
}

}  // namespace shardwright::gpu
