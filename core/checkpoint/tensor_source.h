#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/storage/byte_source.h"
#include "core/tensor/box.h"
#include "core/tensor/dtype.h"

namespace shardwright {

inline constexpr int unknown_rank = -1;

/// A box of a tensor as the index records it.
struct Shard {
    Box box;
    SharedSource file;
    int rank = unknown_rank;
    /// The part of `file` that holds the shard, with whatever the format puts around the elements.
    std::int64_t offset = 0;
    std::int64_t length = 0;
};

/// How stored elements differ from the numbers that they mean.
struct Encoding {
    bool is_big_endian = false;
    bool is_negated = false;
    bool is_conjugated = false;

    [[nodiscard]] bool is_plain() const { return !is_big_endian && !is_negated && !is_conjugated; }
};

/// Where the elements of an array really are.
struct StoredArray {
    ByteRange record;         ///< Holds the elements, and perhaps more: views share a record.
    std::int64_t offset = 0;  ///< Of the first element, in elements from the start of the record.
    Dims strides;             ///< In elements. They may be zero, permuted or gapped, but not negative.
    Encoding encoding = {};
};

struct TileProgram;

/// What suits a source when all of it is read, in bands of the whole tensor.
struct AccessPattern {
    bool wants_large_tiles = false;  ///< A band touches many short runs of bytes, as in a transposed array.
    bool is_sequential = false;      ///< Bands should be read one after another, as in a compressed stream.
};

/// The elements of one tensor. A source never computes: it says what to read and which steps to run, and the engine
/// does that on a Device. A transform is a source that wraps others. Every member may be called from any thread.
class TensorSource {
public:
    virtual ~TensorSource() = default;

    /// The shards that are read. In a sound tensor they hold every element once.
    [[nodiscard]] virtual std::span<const Shard> shards() const = 0;

    /// Further stored copies of those shards.
    [[nodiscard]] virtual std::span<const Shard> replicas() const = 0;

    /// `box` must lie inside the tensor. This may read headers, but no elements.
    [[nodiscard]] virtual TileProgram lower(const Box& box) const = 0;

    [[nodiscard]] virtual AccessPattern access_pattern() const = 0;
};

}  // namespace shardwright
