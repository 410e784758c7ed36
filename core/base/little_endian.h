#pragma once

#include <bit>
#include <cstring>
#include <string>

namespace shardwright {

static_assert(std::endian::native == std::endian::little, "tensors are held in the byte order of the formats");

/// Reads a value from an address of any alignment.
template <typename T>
[[nodiscard]] T load(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <typename T>
void store(void* to, T value) {
    std::memcpy(to, &value, sizeof value);
}

template <typename T>
void append(std::string& to, T value) {
    to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace shardwright
