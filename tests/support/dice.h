#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace shardwright::test {

/// Seeded random choices that are the same with every standard library, so that a failing seed can be repeated.
class Dice {
public:
    explicit Dice(std::uint64_t seed) : engine_(seed) {}

    /// Both ends are included.
    std::int64_t between(std::int64_t low, std::int64_t high) {
        return low + static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(high - low + 1));
    }

    bool one_in(int chances) { return between(1, chances) == 1; }

    template <typename T>
    T pick(const std::vector<T>& choices) {
        return choices[between(0, std::ssize(choices) - 1)];
    }

    template <typename T>
    void shuffle(std::vector<T>& items) {
        for (std::int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[between(0, i)]);
    }

    std::string bytes(std::int64_t count) {
        std::string drawn;
        while (std::ssize(drawn) < count) drawn += static_cast<char>(engine_());
        return drawn;
    }

private:
    std::mt19937_64 engine_;
};

}  // namespace shardwright::test
