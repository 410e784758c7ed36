#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "core/engine/device.h"

namespace shardwright::training {

/// A trainer's bytes. Unless they are on the host, only `device` touches them.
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

/// Copies between any two kinds of memory, which each device is given all at once.
class Copies {
public:
    /// The strides count from the start of `from` and of `to`. No copy may write what another reads.
    void add(const StridedCopy& copy, const Memory& from, const Memory& to);
    /// Returns when all are done.
    void finish() const;

private:
    std::map<const Device*, std::vector<Gather>> pieces_;
};

}  // namespace shardwright::training
