#pragma once

#include <fmt/core.h>

#include <string>

#include "core/engine/device.h"

/// The little that these tests need of a framework. They must build where there is nothing but a compiler.
///
///     shardwright-gpu-tests cpu|cuda [PART OF A CHECK'S NAME]
namespace shardwright::test {

/// Ends a check.
[[noreturn]] void fail(const char* file, int line, const std::string& what);
/// Ends a check that this machine cannot run. It is reported, and does not count as passed.
[[noreturn]] void skip(const std::string& reason);

/// A failure also shows this, such as the seed of the case that is running.
void describe_case(std::string description);

bool add_check(const char* name, void (*on_each_device)(const Device&), void (*with_gpus)()) noexcept;

/// Runs those whose names contain `filter`, and returns the exit status.
[[nodiscard]] int run_checks(bool uses_gpus, std::string_view filter);

}  // namespace shardwright::test

/// Runs on the CPU, or else on one GPU as users get it and on all GPUs with chunks of a few kilobytes.
#define DEVICE_CHECK(name)                                                                     \
    void name(const Device& device);                                                           \
    const bool name##_is_added = shardwright::test::add_check("device/" #name, name, nullptr); \
    void name(const Device& device)

/// Runs once, where `cuda_module()` has a GPU.
#define GPU_CHECK(name)                                                                        \
    void name();                                                                               \
    const bool name##_is_added = shardwright::test::add_check("module/" #name, nullptr, name); \
    void name()

#define EXPECT(condition) ((condition) ? void() : shardwright::test::fail(__FILE__, __LINE__, #condition))

#define EXPECT_EQUAL(found, wanted)                                                                       \
    [](const auto& one, const auto& other) {                                                              \
        if (one == other) return;                                                                         \
        shardwright::test::fail(__FILE__, __LINE__, fmt::format("{} is {}, not {}", #found, one, other)); \
    }(found, wanted)
