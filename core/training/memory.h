#pragma once

#include <cstddef>
#include <cstdint>

#include "core/engine/device.h"

namespace shardwright::training {

/// A trainer's bytes. Unless they are on the host, only `device` touches them: its `gather` must take one of its own
/// addresses on one side and a host address on the other.
struct Memory {
    std::byte* data = nullptr;
    std::int64_t size = 0;
    const Device* device = &cpu_device();

    [[nodiscard]] bool is_on_host() const { return device == &cpu_device(); }
    [[nodiscard]] Memory part(std::int64_t offset, std::int64_t length) const {
        return {data + offset, length, device};
    }
    void copy_to_host(std::byte* to) const { device->gather({1, {size}, {1}, {1}}, data, to); }
    void copy_from_host(const std::byte* from) const { device->gather({1, {size}, {1}, {1}}, from, data); }
};

}  // namespace shardwright::training
