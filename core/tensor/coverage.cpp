#include "core/tensor/coverage.h"

#include <fmt/core.h>

#include <chrono>
#include <limits>

namespace shardwright {
namespace {

constexpr std::uint64_t prime = (std::uint64_t{1} << 61) - 1;

/// Differs from run to run. With known weights, an index could be made whose holes and overlaps cancel out.
const auto salt = static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());

/// The summed weight of all indices before `index` on `axis`: any well-mixed function will do.
std::uint64_t weight_before(std::size_t axis, std::int64_t index) {
    std::uint64_t x = static_cast<std::uint64_t>(index) * 0x9e3779b97f4a7c15 + (axis + 1) * 0xd1b54a32d192ed03 + salt;
    for (int round = 0; round < 3; ++round) x = (x ^ (x >> 31)) * 0xbf58476d1ce4e5b9;
    return x % prime;
}

/// The product modulo `prime` of numbers below 2^61 and 2^62. Since 2^61 is 1 there, it takes no long division.
std::uint64_t times(std::uint64_t a, std::uint64_t b) {
    const __uint128_t product = static_cast<__uint128_t>(a) * b;
    return (static_cast<std::uint64_t>(product & prime) + static_cast<std::uint64_t>(product >> 61)) % prime;
}

std::uint64_t weight_of(const Box& box) {
    std::uint64_t weight = 1;
    for (std::size_t axis = 0; axis < box.axes(); ++axis) {
        weight = times(weight, prime + weight_before(axis, box.end(axis)) - weight_before(axis, box.origin[axis]));
    }
    return weight;
}

}  // namespace

void Coverage::add(const Box& box) {
    if (!lies_inside(box, shape_)) {
        stray_ = fmt::format("a shard of shape {} at offset {} lies outside its shape {}", format_shape(box.shape),
                             format_shape(box.origin), format_shape(shape_));
        return;
    }
    if (__builtin_add_overflow(elements_, volume(box.shape), &elements_)) {
        elements_ = std::numeric_limits<std::int64_t>::max();
    }
    weight_ = (weight_ + weight_of(box)) % prime;
}

std::string Coverage::fault() const {
    if (!stray_.empty()) return stray_;
    const std::int64_t wanted = volume(shape_);
    if (elements_ < wanted) return fmt::format("its shards hold only {} of its {} elements", elements_, wanted);
    if (elements_ > wanted || weight_ != weight_of(Box::whole(shape_))) return "its shards overlap";
    return "";
}

}  // namespace shardwright
