#pragma once

#include <bit>
#include <functional>

#include "core/engine/device.h"

namespace shardwright::test {

/// Stands in for a GPU. Its addresses are those of host memory with a high bit set, so that whatever reads or writes
/// them without asking the device crashes.
class ForeignDevice final : public Device {
public:
    [[nodiscard]] static void* address_of(void* host) {
        return std::bit_cast<void*>(std::bit_cast<std::uintptr_t>(host) | mark);
    }

    [[nodiscard]] std::string_view name() const override { return "foreign"; }
    [[nodiscard]] Buffer allocate(std::int64_t bytes) const override { return cpu_device().allocate(bytes); }
    [[nodiscard]] Buffer allocate_resident(std::int64_t bytes) const override {
        Buffer buffer = allocate(bytes);
        return {buffer, static_cast<std::byte*>(address_of(buffer.get()))};
    }
    [[nodiscard]] const Reductions& reductions() const override { return cpu_device().reductions(); }

    void gather(const StridedCopy& copy, const std::byte* from, std::byte* to) const override {
        before_copy();
        cpu_device().gather(copy, on_host(from), on_host(to));
    }

    std::int64_t cast(DType from_type, DType to_type, const std::byte* from, std::byte* to,
                      std::int64_t count) const override {
        return cpu_device().cast(from_type, to_type, on_host(from), on_host(to), count);
    }

    /// Lets a test fail, stall or kill a rank in the middle of a save. Any thread may call it.
    std::function<void()> before_copy = [] {};

private:
    static constexpr std::uintptr_t mark = std::uintptr_t{1} << 55;

    static std::byte* on_host(const std::byte* address) {
        return std::bit_cast<std::byte*>(std::bit_cast<std::uintptr_t>(address) & ~mark);
    }
};

}  // namespace shardwright::test
