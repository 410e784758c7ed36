#pragma once

#include <memory>
#include <optional>
#include <ranges>
#include <type_traits>

#include "core/checkpoint/value.h"
#include "core/engine/device.h"

namespace shardwright::training {

template <typename Number>
    requires std::is_arithmetic_v<Number> && (sizeof(Number) <= 8)
[[nodiscard]] constexpr DType dtype_of() {
    const auto by_size = [](DType one, DType two, DType four, DType eight) {
        return sizeof(Number) == 1 ? one : sizeof(Number) == 2 ? two : sizeof(Number) == 4 ? four : eight;
    };
    if (std::is_same_v<Number, bool>) return DType::boolean;
    if (std::is_floating_point_v<Number>) return sizeof(Number) == 4 ? DType::float32 : DType::float64;
    return std::is_signed_v<Number> ? by_size(DType::int8, DType::int16, DType::int32, DType::int64)
                                    : by_size(DType::uint8, DType::uint16, DType::uint32, DType::uint64);
}

/// A C-order array in the caller's memory, which a save reads and a load fills. By itself in a State, it is a whole
/// tensor that is the same on every rank that has it.
struct TensorView {
    void* data = nullptr;
    DType dtype = DType::float32;
    Dims shape;
    /// Whose memory `data` is.
    const Device* device = &cpu_device();
    /// If set, keeps `data` alive, as for a tensor that was made only to be saved.
    std::shared_ptr<const void> owner = nullptr;

    /// A view of a vector, array or span of built-in numbers. Throws unless `shape` has just that many elements.
    template <std::ranges::contiguous_range Numbers>
        requires std::ranges::borrowed_range<Numbers>
    [[nodiscard]] static TensorView of(Numbers&& numbers, Dims shape) {
        TensorView view{std::ranges::data(numbers), dtype_of<std::ranges::range_value_t<Numbers>>(), std::move(shape)};
        view.require_elements(std::ranges::ssize(numbers));
        return view;
    }

private:
    void require_elements(std::int64_t count) const;
};

/// Along `axis` of the whole tensor, this is part `index` of `count` equal ones.
struct RankOffset {
    std::size_t axis;
    std::int64_t index;
    std::int64_t count;
};

/// The memory is a vector with the elements, from `begin` on, of a C-order part of `shape`, as a distributed optimizer
/// holds them. The checkpoint has the tensor's real shape all the same.
struct FlattenedRange {
    Dims shape;
    std::int64_t begin = 0;
};

struct ShardOptions {
    /// Tells apart the ranks that hold the same part. Every element must be in exactly one replica 0.
    int replica = 0;
    /// Leading axes of the whole tensor that the part lacks, as when all layers are stored as one tensor.
    std::size_t prepended_axes = 0;
    std::optional<FlattenedRange> flattened_range = std::nullopt;
    /// For vocabulary tensors: load from any shape with as many axes, cut off or continued with zeros.
    bool allow_shape_mismatch = false;
};

/// One rank's part of a tensor. Parts need not be equal or form a grid.
struct ShardedTensor {
    TensorView local;
    Dims global_shape;
    Dims global_offset;
    ShardOptions options = {};

    /// Works out the global shape and offset. Axes count the prepended ones, and one that is not named is not cut.
    [[nodiscard]] static ShardedTensor from_rank_offsets(TensorView local, const std::vector<RankOffset>& offsets,
                                                         ShardOptions options = {});
};

/// One cell in a grid of values, such as each layer's extra state or each rank's random generator.
struct ShardedObject {
    /// Left empty, it is saved as None.
    Value value;
    Dims global_shape;
    Dims global_offset;
    int replica = 0;
};

}  // namespace shardwright::training
