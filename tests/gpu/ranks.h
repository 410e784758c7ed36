#pragma once

#include <algorithm>
#include <deque>

#include "core/gpu/cuda.h"
#include "core/training/nccl_communicator.h"
#include "core/training/state.h"
#include "tests/gpu/arrays.h"
#include "tests/gpu/harness.h"
#include "tests/support/thread_ranks.h"

/// Ranks as threads, one on each GPU. They only note what they find, since one that failed a check would be waited for.
namespace shardwright::test {

[[nodiscard]] inline std::vector<int> usable_gpus() {
    std::vector<int> ordinals;
    for (const GpuInfo& gpu : cuda_survey().gpus) {
        if (gpu.obstacle.empty()) ordinals.push_back(gpu.index);
    }
    return ordinals;
}

/// Bytes in a device's own memory.
class Resident {
public:
    Resident(const Device& device, const std::string& content)
        : buffer_(device.allocate_resident(std::ssize(content))), memory_{buffer_.get(), std::ssize(content), &device} {
        memory_.copy_from_host(bytes_of(content));
    }

    [[nodiscard]] const training::Memory& memory() const { return memory_; }
    [[nodiscard]] training::TensorView view(DType dtype, Dims shape) const {
        return {memory_.data, dtype, std::move(shape), memory_.device};
    }
    [[nodiscard]] std::string content() const {
        std::string bytes(memory_.size, '\0');
        memory_.copy_to_host(bytes_of(bytes));
        return bytes;
    }

private:
    Device::Buffer buffer_;
    training::Memory memory_;
};

/// Each rank sends a message to the next, and the last to the first. One rank sends to itself.
struct Ring {
    Ring(const training::Communicator& ranks, const Device& device, std::int64_t bytes)
        : next((ranks.rank() + 1) % ranks.size()),
          previous((ranks.rank() + ranks.size() - 1) % ranks.size()),
          sent(device, Dice(ranks.rank()).bytes(bytes)),
          received(device, std::string(bytes, 'x')) {}

    [[nodiscard]] std::vector<training::Transfer> transfers() const {
        using enum training::Transfer::Direction;
        return {{send, next, sent.memory()}, {receive, previous, received.memory()}};
    }
    [[nodiscard]] bool has_arrived() const {
        return received.content() == Dice(previous).bytes(received.memory().size);
    }

    int next;
    int previous;
    Resident sent;
    Resident received;
};

}  // namespace shardwright::test
