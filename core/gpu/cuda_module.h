#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/units.h"
#include "core/engine/device.h"

/// The seam between the programs, which link nothing of CUDA, and the module that gpu/ builds.
namespace shardwright {

class NcclLink;
class SideStream;

struct GpuInfo {
    int index;  ///< CUDA's ordinal, which counts only what CUDA_VISIBLE_DEVICES shows.
    std::string name;
    std::int64_t memory;
    int compute_capability;  ///< 90 for sm_90.
    std::string obstacle;    ///< Why it cannot be used. Empty if it can.
};

enum class CudaState : std::uint8_t { ready, no_module, no_driver, old_driver, no_gpu, failed };

/// What a machine has. Taking it creates no context on any GPU.
struct CudaSurvey {
    CudaState state = CudaState::ready;
    /// Unless `ready`: why not, and what to do, in sentences.
    std::string reason = {};
    std::string module_path = {};
    /// The CUDA version that the module was built with, and the newest that the driver runs: "13.0", or empty.
    std::string runtime_version = {};
    std::string driver_version = {};
    std::vector<GpuInfo> gpus = {};
};

struct CudaOptions {
    /// Ordinals. Work on host memory goes to each in turn, and work on resident memory to the GPU that holds it.
    /// `allocate_resident` uses the first.
    std::vector<int> gpus;
    /// The most of one array that a stream takes at a time. A Device holds up to about 80 times this on each GPU.
    std::int64_t chunk_bytes = 4 * mebibyte;
};

/// Every member may be called from any thread, and leaves that thread's current CUDA context as it was.
class CudaModule {
public:
    /// Raise it with every change to this header or to the interfaces that it hands out.
    static constexpr int interface_version = 2;

    virtual ~CudaModule() = default;

    [[nodiscard]] virtual CudaSurvey survey() const = 0;

    /// A Device named "cuda", whose `allocate` gives pinned memory. The GPUs must be usable. Buffers may outlive it.
    [[nodiscard]] virtual std::unique_ptr<Device> open(const CudaOptions& options) const = 0;

    /// Whether `address` is in the own memory of `gpu`. Pinned and managed memory are not.
    [[nodiscard]] virtual bool is_resident(const void* address, int gpu) const = 0;
    [[nodiscard]] virtual std::unique_ptr<SideStream> open_side_stream(int gpu) const = 0;
    /// `timeout` is for each of its calls. Throws with the reason if NCCL cannot be had.
    [[nodiscard]] virtual std::unique_ptr<NcclLink> open_nccl_link(int gpu,
                                                                   std::chrono::milliseconds timeout) const = 0;
};

/// The module's one exported function. It has its own copy of the few parts of core that it uses, and takes `host` as
/// its `cpu_device()`. It returns null if `interface_version` is not its own.
using CudaEntry = const CudaModule*(int interface_version, const Device& host);
inline constexpr const char* cuda_entry_name = "shardwright_cuda_module";

}  // namespace shardwright
