#include "app/worker/round_trip/rank_devices.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "app/launch/process.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/gpu/cuda.h"
#include "core/training/collective.h"
#include "core/training/cuda_stager.h"

namespace shardwright::worker {
namespace {

namespace fs = std::filesystem;
using launch::host_name;

/// The number after `key` in a file of the kernel's, or its first word if there is no key.
std::optional<std::int64_t> number_in(const fs::path& file, std::string_view key = "") {
    std::ifstream words(file);
    std::string word;
    while (!key.empty() && words >> word && word != key) continue;
    return words >> word ? parse_integer(word) : std::nullopt;
}

/// A scheduler or a container may allow less than the machine has.
std::int64_t free_host_memory() {
    const std::int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    std::int64_t bytes = kibibyte * number_in("/proc/meminfo", "MemAvailable:").value_or(installed / kibibyte);
    std::ifstream groups("/proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {
        const auto fields = split(line, ':');
        if (fields.size() != 3 || !(fields[1].empty() || fields[1] == "memory")) continue;
        const fs::path root = fs::path("/sys/fs/cgroup") / fields[1];
        const char* limit = fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";
        for (fs::path group = fs::path(fields[2]).relative_path();; group = group.parent_path()) {
            bytes = std::min(bytes, number_in(root / group / limit).value_or(bytes));
            if (group.empty()) break;
        }
    }
    return bytes;
}

/// A launcher may show each rank only its own GPU, so an ordinal alone does not tell two apart.
std::string identity_of(const GpuInfo& gpu) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    const auto shown = split(visible != nullptr ? visible : "", ',');
    const bool is_listed = visible != nullptr && gpu.index < std::ssize(shown);
    const char* granted = std::getenv("SLURM_STEP_GPUS");
    return fmt::format("{} {} {}", host_name(), granted != nullptr ? granted : "",
                       is_listed ? std::string(shown[gpu.index]) : std::to_string(gpu.index));
}

GpuInfo gpu_for(const std::string& wanted, int rank_on_host) {
    std::ignore = cuda_module();  // It throws the reason if there is no GPU at all.
    std::vector<GpuInfo> gpus = cuda_survey().gpus;
    const auto named = wanted.starts_with("cuda:") ? parse_integer(wanted.substr(5)) : std::nullopt;
    std::erase_if(gpus,
                  [&](const GpuInfo& gpu) { return !gpu.obstacle.empty() || gpu.index != named.value_or(gpu.index); });
    if (gpus.empty()) throw Error(ErrorKind::usage, "{} has no such GPU that can be used", host_name());
    return gpus[rank_on_host % gpus.size()];
}

std::string first_clause(std::string_view text) {
    text = text.substr(0, std::min(text.find(". "), text.find(" (")));
    return std::string(text.ends_with('.') ? text.substr(0, text.size() - 1) : text);
}

}  // namespace

RankDevices::RankDevices(const std::string& wanted, const RankContext& context) : context_(context) {
    if (wanted == "cpu") return;
    try {
        take_gpu(wanted);
    } catch (const Error& error) {
        // GPUs that are there and do not work are what a round trip is meant to find.
        if (error.kind() != ErrorKind::usage && error.kind() != ErrorKind::unsupported) {
            throw Error(ErrorKind::device, "{}", error.what());
        }
        if (wanted != "auto") throw Error(ErrorKind::usage, "--device {}: {}", wanted, error.what());
        why_no_gpu_ = first_clause(error.what());
    }
}

void RankDevices::take_gpu(const std::string& wanted) {
    GpuInfo gpu{};
    const auto taken = training::gather_results(context_.ranks, "looking for GPUs", [&] {
        gpu = gpu_for(wanted, context_.rank_on_host);
        return identity_of(gpu);
    });
    if (const std::size_t count = std::set(taken.begin(), taken.end()).size(); count < taken.size()) {
        throw Error(ErrorKind::usage, "NCCL needs a GPU for each rank, and {} ranks have {}", taken.size(),
                    counted(count, "GPU"));
    }
    // NCCL gives up first, so that it is aborted and can say why before its rank is taken for hung.
    const auto timeout = std::min(training::NcclOptions().timeout, context_.timeout / 2);
    nccl_ = std::make_unique<training::NcclCommunicator>(context_.ranks, gpu.index, training::NcclOptions{timeout});
    watched_nccl_ = context_.watched(*nccl_);
    device_ = &cuda_device(gpu.index);
    gpu_ = gpu;
    fmt::print("has GPU {}, {}\n", gpu.index, gpu.name);
}

std::shared_ptr<training::Stager> RankDevices::make_stager(bool caches) const {
    if (is_gpu()) return std::make_shared<training::CudaStager>(gpu_.index);
    return std::make_shared<training::BlockingStager>(training::BlockingStager::Options{.cache = caches});
}

std::int64_t RankDevices::room_for_state(bool is_staged) const {
    // The other half is for the buffers, the file system's cache and whatever else runs.
    const std::int64_t on_host = free_host_memory() / 2 / context_.ranks_on_host;
    std::int64_t room = is_staged && !is_gpu() ? on_host / 2 : on_host;
    if (is_gpu()) room = is_staged ? std::min(room, gpu_.memory / 2) : gpu_.memory / 2;
    for (const std::string& other : context_.ranks.all_gather(std::to_string(room))) {
        room = std::min(room, parse_integer(other).value_or(room));
    }
    return room;
}

}  // namespace shardwright::worker
