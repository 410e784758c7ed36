#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/engine/device.h"
#include "tests/support/dice.h"

namespace shardwright::test {

/// Bytes in a kind of memory and at an alignment that the dice choose, between margins that nothing may touch.
class Array {
public:
    /// It starts on a multiple of `alignment`, and every other time on one of 64.
    Array(const Device& device, Dice& dice, const std::string& content, std::int64_t alignment = 1);

    template <typename T = std::byte>
    [[nodiscard]] T* data() const {
        return reinterpret_cast<T*>(memory_.get() + lead_);
    }

    /// Fails if a margin was written to.
    [[nodiscard]] std::string content() const;

private:
    const Device* device_;
    std::int64_t lead_;
    std::int64_t size_;
    Device::Buffer memory_;
};

/// Fails, naming the first byte that differs, unless both are the same.
void expect_same_bytes(const std::string& found, const std::string& wanted);

/// Fails unless they differ by at most `relative` times `wanted`, or are not finite in the same way.
void expect_close(const char* what, long double found, long double wanted, double relative);

[[nodiscard]] inline const std::byte* bytes_of(const std::string& text) {
    return reinterpret_cast<const std::byte*>(text.data());
}

[[nodiscard]] inline std::byte* bytes_of(std::string& text) {
    return reinterpret_cast<std::byte*>(text.data());
}

template <typename T>
[[nodiscard]] std::string text_of(const std::vector<T>& numbers) {
    return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(T)};
}

/// Numbers between -1 and 1 that use all their bits.
[[nodiscard]] std::vector<float> random_floats(Dice& dice, std::int64_t count);

/// As the CPU casts them.
[[nodiscard]] std::string cast_on_cpu(DType from, DType to, const std::string& elements);

/// Every dtype that a cast can produce.
[[nodiscard]] std::vector<DType> cast_targets();

}  // namespace shardwright::test
