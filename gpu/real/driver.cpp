#include "gpu/driver.h"

#include <cuda.h>
#include <dlfcn.h>

#include "gpu/runtime.h"

namespace shardwright::gpu {
namespace {

/// Linking the driver would keep the module from loading, and so from saying what is missing, where there is none.
struct Driver {
    decltype(&cuCtxGetCurrent) get_context;
    decltype(&cuCtxSetCurrent) set_context;
};

Driver load_driver() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    const auto find = [&](const char* name) {
        void* function = library == nullptr ? nullptr : dlsym(library, name);
        if (function == nullptr) throw Error(ErrorKind::device, "CUDA's driver, libcuda.so.1, does not offer {}", name);
        return function;
    };
    return {reinterpret_cast<decltype(&cuCtxGetCurrent)>(find("cuCtxGetCurrent")),
            reinterpret_cast<decltype(&cuCtxSetCurrent)>(find("cuCtxSetCurrent"))};
}

const Driver& driver() {
    static const Driver loaded = load_driver();
    return loaded;
}

}  // namespace

void* current_context() {
    CUcontext context = nullptr;
    const CUresult status = driver().get_context(&context);
    if (status != CUDA_SUCCESS) {
        throw Error(ErrorKind::device, "cuCtxGetCurrent failed with the driver's error {}", static_cast<int>(status));
    }
    return context;
}

// NOLINTNEXTLINE(bugprone-exception-escape): whoever has a context has loaded the driver.
void restore_context(void* context) noexcept {
    // It fails only when the driver has shut down or the context is gone, and then there is nothing to restore.
    driver().set_context(static_cast<CUcontext>(context));
}

}  // namespace shardwright::gpu
