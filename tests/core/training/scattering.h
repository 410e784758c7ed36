#pragma once

#include <deque>

#include "core/training/state.h"
#include "tests/support/foreign_device.h"
#include "tests/support/naive.h"

namespace shardwright::test {

/// Arrays cut at random among ranks, with copies and flattened ranges, some on the host and some on `device`.
struct Scattering {
    Scattering(Dice& dice, const std::vector<Array>& arrays, int ranks, const ForeignDevice& device) : states(ranks) {
        for (const Array& array : arrays) {
            for (const Box& box : random_tiling(dice, array.shape)) {
                for (int replica = static_cast<int>(dice.between(0, 2)); replica >= 0; --replica) {
                    add(dice, array, box, replica, device);
                }
            }
        }
    }

    void add(Dice& dice, const Array& array, const Box& box, int replica, const ForeignDevice& device) {
        const std::int64_t width = width_of(array.dtype);
        const std::string bytes = array.part(box);
        const std::int64_t count = std::ssize(bytes) / width;
        const bool is_flat = dice.one_in(3);
        for (std::int64_t begin = 0, end = 0; begin < count; begin = end) {
            end = is_flat ? dice.between(begin + 1, count) : count;
            training::TensorView view{memory.emplace_back(bytes.substr(begin * width, (end - begin) * width)).data(),
                                      array.dtype, is_flat ? Dims{end - begin} : box.shape};
            if (dice.one_in(2)) view = {ForeignDevice::address_of(view.data), view.dtype, view.shape, &device};
            training::ShardedTensor shard{view, array.shape, box.origin, {.replica = replica}};
            if (is_flat) shard.options.flattened_range = training::FlattenedRange{box.shape, begin};
            states[dice.between(0, std::ssize(states) - 1)][array.name].add(shard);
        }
    }

    /// Overwrites the memory, and returns what it held.
    std::deque<std::string> wipe() {
        std::deque<std::string> held = memory;
        for (std::string& bytes : memory) bytes.replace(0, bytes.size(), bytes.size(), 'x');
        return held;
    }

    std::vector<training::State> states;
    std::deque<std::string> memory;
};

}  // namespace shardwright::test
