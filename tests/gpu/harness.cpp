#include "tests/gpu/harness.h"

#include <chrono>
#include <cstdio>
#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

#include "core/gpu/cuda.h"

namespace shardwright::test {
namespace {

/// CTest reports this status as skipped.
constexpr int exit_skipped = 77;

struct Check {
    std::string name;
    void (*on_each_device)(const Device&);
    void (*with_gpus)();
};

struct Skipped : std::runtime_error {
    using std::runtime_error::runtime_error;
};

std::vector<Check>& checks() {
    static std::vector<Check> all;
    return all;
}

thread_local std::string current_case;

struct Tally {
    int passed = 0;
    int failed = 0;
    int skipped = 0;

    void run(const std::string& name, const std::function<void()>& check) {
        const auto start = std::chrono::steady_clock::now();
        current_case.clear();
        try {
            check();
            ++passed;
            const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
            fmt::print("pass  {} ({:.1f} s)\n", name, taken.count());
        } catch (const Skipped& reason) {
            ++skipped;
            fmt::print("SKIP  {}: {}\n", name, reason.what());
        } catch (const std::exception& failure) {
            ++failed;
            fmt::print("FAIL  {}: {}\n      {}\n", name, failure.what(), current_case);
        }
        std::fflush(stdout);
    }
};

std::map<std::string, std::unique_ptr<Device>> open_gpus() {
    std::vector<int> usable;
    for (const GpuInfo& gpu : cuda_survey().gpus) {
        fmt::print("GPU {}: {}\n", gpu.index, gpu.name);
        if (gpu.obstacle.empty()) usable.push_back(gpu.index);
    }
    std::map<std::string, std::unique_ptr<Device>> devices;
    devices["one GPU"] = cuda_module().open({{usable.back()}});
    devices["all GPUs, small chunks"] = cuda_module().open({usable, 4 * kibibyte});
    return devices;
}

}  // namespace

int run_checks(bool uses_gpus, std::string_view filter) {
    if (uses_gpus && cuda_survey().state != CudaState::ready) {
        fmt::print("SKIP  {}\n", cuda_survey().reason);
        const CudaState state = cuda_survey().state;
        return state == CudaState::no_module || state == CudaState::failed ? 1 : exit_skipped;
    }
    const auto gpus = uses_gpus ? open_gpus() : decltype(open_gpus())();
    Tally tally;
    for (const Check& check : checks()) {
        if (check.name.find(filter) == std::string::npos) continue;
        if (check.with_gpus != nullptr) {
            if (uses_gpus) tally.run(check.name, check.with_gpus);
            continue;
        }
        if (!uses_gpus) tally.run(check.name, [&] { check.on_each_device(cpu_device()); });
        for (const auto& gpu : gpus) {
            tally.run(fmt::format("{} [{}]", check.name, gpu.first), [&] { check.on_each_device(*gpu.second); });
        }
    }
    fmt::print("{} passed, {} failed, {} skipped\n", tally.passed, tally.failed, tally.skipped);
    if (tally.failed > 0 || tally.passed + tally.skipped == 0) return 1;
    return tally.passed == 0 ? exit_skipped : 0;
}

void fail(const char* file, int line, const std::string& what) {
    throw std::logic_error(fmt::format("{}:{}: {}", file, line, what));
}

void skip(const std::string& reason) {
    throw Skipped(reason);
}

void describe_case(std::string description) {
    current_case = std::move(description);
}

bool add_check(const char* name, void (*on_each_device)(const Device&), void (*with_gpus)()) noexcept {
    checks().push_back({name, on_each_device, with_gpus});
    return true;
}

}  // namespace shardwright::test
