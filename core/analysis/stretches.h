#pragma once

#include <cstdint>
#include <vector>

#include "core/engine/reductions.h"

namespace shardwright {

/// Consecutive elements of a shard, by their positions in C order, that are all zero or subnormal.
struct Stretch {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::int64_t subnormals = 0;

    [[nodiscard]] std::int64_t length() const { return end - begin; }
};

/// Finds the long stretches of one shard. It probes at steps shorter than those are, and looks closer only where a
/// probe hits, so sound numbers cost next to nothing. Parts may come in any order.
class Stretches {
public:
    /// For a shard of `volume` elements. A stretch is long from 8 to 256 elements, by the size of the shard.
    explicit Stretches(std::int64_t volume);

    /// Looks at `count` elements from the position `first` on. They must not be complex.
    void scan(Elements elements, std::int64_t count, std::int64_t first);
    void merge(const Stretches& other);
    /// Joins the stretches that run across parts. The results below hold after this.
    void finish();

    /// The longest of each kind. A stretch of zeros may have a few subnormals by chance. Empty if none is long.
    [[nodiscard]] const Stretch& of_zeros() const { return zeros_; }
    [[nodiscard]] const Stretch& of_subnormals() const { return subnormals_; }
    [[nodiscard]] std::int64_t count_of_zeros() const { return count_of_zeros_; }
    /// Whether zeros are common outside the long stretches too, as in a pruned weight.
    [[nodiscard]] bool is_sparse() const;

private:
    template <typename Word>
    void scan_words(const std::byte* data, std::int64_t count, std::int64_t first, Word magnitude, Word exponent);
    void add(const Stretch& stretch);

    std::int64_t least_length_;
    std::int64_t probes_ = 0;
    std::int64_t stray_zeros_ = 0;
    std::int64_t count_of_zeros_ = 0;
    Stretch zeros_;
    Stretch subnormals_;
    std::vector<Stretch> open_;  ///< Those at the edge of a part, which may go on in the next.
};

}  // namespace shardwright
