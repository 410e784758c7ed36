#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/checkpoint/value.h"
#include "core/tensor/box.h"

/// What ranks send each other. It never reaches a file, so it has no version.
namespace shardwright::training::detail {

class Packer {
public:
    Packer& number(std::int64_t value);
    Packer& count(std::size_t value) { return number(static_cast<std::int64_t>(value)); }
    Packer& text(std::string_view value);
    Packer& dims(const Dims& values);
    /// With its sharing, its cycles, its unknown classes and the bytes of its storages.
    Packer& value(ValueRef root);

    [[nodiscard]] std::string finish() { return std::move(bytes_); }

private:
    std::string bytes_;
};

/// Takes out what a Packer put in, in the same order. `bytes` must outlive it.
class Unpacker {
public:
    explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

    [[nodiscard]] bool has_more() const { return !rest_.empty(); }
    [[nodiscard]] std::int64_t number();
    [[nodiscard]] std::size_t count() { return static_cast<std::size_t>(number()); }
    [[nodiscard]] std::string_view text();
    [[nodiscard]] Dims dims();
    [[nodiscard]] Value value();

private:
    std::string_view take(std::int64_t length);

    std::string_view rest_;
};

}  // namespace shardwright::training::detail
