#include "core/gpu/cuda.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

#include "core/base/error.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr const char* module_name = "libshardwright-cuda.so";

struct Loaded {
    const CudaModule* module = nullptr;
    CudaSurvey survey;
};

/// A path, or the bare name for the system to search.
std::string module_location() {
    if (const char* named = std::getenv("SHARDWRIGHT_CUDA_MODULE"); named != nullptr && *named != '\0') return named;
    std::error_code failure;
    const fs::path folder = fs::read_symlink("/proc/self/exe", failure).parent_path();
    if (failure) return module_name;
    for (const char* relative : {".", "../" SHARDWRIGHT_LIBRARY_FOLDER}) {
        const fs::path candidate = (folder / relative / module_name).lexically_normal();
        if (fs::exists(candidate, failure)) return candidate.string();
    }
    return module_name;
}

Loaded without_module(const std::string& cause) {
    return {nullptr, {CudaState::no_module, cause}};
}

Loaded load() {
    const std::string location = module_location();
    // It is never closed: buffers and exceptions that it made may live until the process ends.
    void* library = dlopen(location.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
        return without_module(fmt::format(
            "The CUDA module was not loaded ({}). It is built where CMake finds nvcc, and belongs beside the program.",
            dlerror()));
    }
    auto* entry = reinterpret_cast<CudaEntry*>(dlsym(library, cuda_entry_name));
    const CudaModule* module = entry == nullptr ? nullptr : entry(CudaModule::interface_version, cpu_device());
    if (module == nullptr) {
        return without_module(
            fmt::format("{} is not the CUDA module of this version of Shardwright. Build both again.", location));
    }
    Loaded loaded{module, module->survey()};
    Dl_info file{};
    loaded.survey.module_path = dladdr(reinterpret_cast<void*>(entry), &file) != 0 ? file.dli_fname : location;
    return loaded;
}

const Loaded& loaded() {
    static const Loaded once = load();
    return once;
}

std::vector<int> gpus_for(std::optional<int> wanted) {
    const std::vector<GpuInfo>& found = cuda_survey().gpus;
    std::vector<int> chosen;
    for (const GpuInfo& gpu : found) {
        if (wanted == gpu.index && !gpu.obstacle.empty()) {
            throw Error(ErrorKind::unsupported, "GPU {} ({}) cannot be used: {}.", gpu.index, gpu.name, gpu.obstacle);
        }
        if (wanted.value_or(gpu.index) == gpu.index && gpu.obstacle.empty()) chosen.push_back(gpu.index);
    }
    if (chosen.empty()) {
        throw Error(ErrorKind::not_found, "There is no GPU {}: CUDA sees {}, counted from 0.", wanted.value_or(0),
                    counted(found.size(), "GPU"));
    }
    return chosen;
}

}  // namespace

const CudaSurvey& cuda_survey() {
    return loaded().survey;
}

const CudaModule& cuda_module() {
    if (cuda_survey().state != CudaState::ready) throw Error(ErrorKind::unsupported, "{}", cuda_survey().reason);
    return *loaded().module;
}

const Device& cuda_device(std::optional<int> gpu) {
    const CudaModule& module = cuda_module();
    const std::vector<int> gpus = gpus_for(gpu);
    static std::mutex mutex;
    // Never destroyed, since CUDA's runtime may shut down before static objects do.
    static auto& devices = *new std::map<std::vector<int>, std::unique_ptr<Device>>;
    const std::scoped_lock lock(mutex);
    std::unique_ptr<Device>& device = devices[gpus];
    if (!device) device = module.open({gpus});
    return *device;
}

}  // namespace shardwright
