#pragma once

#include <cstdint>
#include <limits>
#include <vector>

/// What reductions make of a tile. Results merge in any order, with the same outcome up to rounding.
namespace shardwright {

/// Holds every 64-bit integer exactly, and the square of every float64.
using Wide = long double;

/// Equal bins whose borders are multiples of their width, a power of two. Finer bins therefore fit exactly into coarser
/// ones, and a histogram needs no pass to find its range first.
struct Bins {
    static constexpr int max_count = 64;

    Wide start = 0;
    Wide width = 0;  ///< 0 for the one bin of numbers that are all the same.
    std::vector<std::int64_t> counts;

    /// The finest empty bins that reach from `min` to `max`. Those of integers are at least 1 wide.
    [[nodiscard]] static Bins covering(Wide min, Wide max, bool are_integers);

    /// `finer` must lie within these.
    void add(const Bins& finer);
};

struct Summary {
    std::int64_t count = 0;
    std::int64_t zeros = 0;
    std::int64_t subnormals = 0;
    std::int64_t nans = 0;
    std::int64_t infinities = 0;
    bool is_of_integers = false;

    /// The rest is of the finite numbers.
    Wide min = std::numeric_limits<Wide>::infinity();
    Wide max = -std::numeric_limits<Wide>::infinity();
    Wide mean = 0;
    Wide spread = 0;  ///< The sum of the squared distances from the mean.
    Bins bins;

    [[nodiscard]] std::int64_t finite() const { return count - nans - infinities; }
    void merge(const Summary& other);
};

/// The NaNs and infinities that one side has where the other is finite.
struct LoneNonFinite {
    std::int64_t nans = 0;
    std::int64_t infinities = 0;
    std::int64_t first = std::numeric_limits<std::int64_t>::max();

    [[nodiscard]] std::int64_t count() const { return nans + infinities; }
};

/// Positions count elements in C order.
struct Difference {
    std::int64_t differing = 0;
    std::int64_t first = std::numeric_limits<std::int64_t>::max();

    /// Of the pairs that are finite.
    Wide max_gap = 0;
    Wide gap_squares = 0;
    /// The sum of the gaps of the other pairs: 0, infinity or NaN. Two NaNs have no gap, nor have equal infinities.
    Wide non_finite_gap = 0;
    /// Of each side's finite numbers.
    Wide left_squares = 0;
    Wide right_squares = 0;

    LoneNonFinite left;
    LoneNonFinite right;
    std::int64_t both_non_finite = 0;

    /// Keeps the lower of each position.
    void merge(const Difference& other);
};

}  // namespace shardwright
