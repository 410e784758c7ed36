#include "core/analysis/reordering.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/tensor/precision.h"

namespace shardwright {
namespace {

/// These bound the memory, which grows with the slices and with the blocks.
constexpr std::int64_t max_slices = 1 << 19;
constexpr std::size_t max_blocks = 1 << 16;
constexpr std::int64_t max_head_size = 1024;

/// One hash for each slice along an axis, of a few of its elements.
using Prints = std::vector<std::uint64_t>;
/// For each slice of the right, the slice of the left that it holds.
using Order = std::vector<std::int64_t>;

/// Slices that follow each other on both sides.
struct Block {
    std::int64_t from;
    std::int64_t to;
    std::int64_t length;
};

/// Another order keeps the norm, which the first pass has found. Across dtypes rounding moves it as much as a training
/// step would, but then a large tensor must also have changed by more than a step does.
bool may_be_reordered(const TensorPair& pair) {
    const Difference& found = pair.difference;
    const Wide shift = std::abs(found.left_squares - found.right_squares);
    if (pair.left->dtype == pair.right->dtype) return shift <= 1e-11 * found.left_squares;
    const double epsilon = std::max(precision_of(pair.left->dtype).epsilon, precision_of(pair.right->dtype).epsilon);
    return shift <= 2 * epsilon * found.left_squares &&
           (pair.comparison.compared <= 1 << 16 || pair.comparison.relative_l2 > 0.05);
}

Prints prints_along(HypothesisTester& tester, const Tensor& tensor, std::size_t axis, const Dims& through) {
    constexpr std::int64_t slices_at_once = 1024;
    Dims slice = tensor.shape;
    slice[axis] = 1;
    Box strip = sample_box(slice, through);
    const std::int64_t run = c_strides(strip.shape)[axis] * width_of(tensor.dtype);

    Prints prints(tensor.shape[axis]);
    for (std::int64_t first = 0; first < std::ssize(prints); first += slices_at_once) {
        strip.origin[axis] = first;
        strip.shape[axis] = std::min(slices_at_once, std::ssize(prints) - first);
        const std::span<const std::byte> bytes = tester.read(tensor, strip);
        for (std::int64_t i = 0; i < std::ssize(bytes) / run; ++i) {
            const std::string_view part(reinterpret_cast<const char*>(&bytes[i * run]), run);
            std::uint64_t& print = prints[first + i % strip.shape[axis]];
            print = print * 0x9e3779b97f4a7c15 + std::hash<std::string_view>()(part);
        }
    }
    return prints;
}

/// Slices that look alike could be matched in many ways. This takes one with long blocks.
class SliceMatcher {
public:
    SliceMatcher(const Prints& left, const Prints& right) : left_(left), right_(right), is_taken_(left.size()) {
        by_print_.resize(left.size());
        std::iota(by_print_.begin(), by_print_.end(), 0);
        std::ranges::stable_sort(by_print_, {}, [&](std::int64_t slice) { return left[slice]; });
    }

    /// The sides must have the same prints, each as often.
    Order match() {
        Order order;
        order.reserve(right_.size());
        while (order.size() < right_.size()) {
            const Block block = longest_block_at(std::ssize(order));
            for (std::int64_t slice = block.from; slice < block.from + block.length; ++slice) {
                is_taken_[slice] = true;
                order.push_back(slice);
            }
        }
        return order;
    }

private:
    [[nodiscard]] Block block_at(std::int64_t from, std::int64_t to) const {
        std::int64_t length = 0;
        while (std::max(from, to) + length < std::ssize(left_) && !is_taken_[from + length] &&
               left_[from + length] == right_[to + length]) {
            ++length;
        }
        return {from, to, length};
    }

    Block longest_block_at(std::int64_t to) {
        constexpr std::int64_t max_candidates = 512;
        const auto alike =
            std::ranges::equal_range(by_print_, right_[to], {}, [&](std::int64_t i) { return left_[i]; });
        std::int64_t& taken = taken_of_print_[right_[to]];
        while (is_taken_[alike[taken]]) ++taken;
        Block best = block_at(to, to);
        for (std::int64_t i = taken; i < std::min(std::ssize(alike), taken + max_candidates); ++i) {
            const Block block = block_at(alike[i], to);
            if (block.length > best.length) best = block;
        }
        return best;
    }

    const Prints& left_;
    const Prints& right_;
    std::vector<bool> is_taken_;
    Order by_print_;
    std::unordered_map<std::uint64_t, std::int64_t> taken_of_print_;
};

std::vector<Block> blocks_of(const Order& order) {
    std::vector<Block> blocks;
    for (std::int64_t to = 0; to < std::ssize(order); ++to) {
        if (to == 0 || order[to] != order[to - 1] + 1) blocks.push_back({order[to], to, 0});
        ++blocks.back().length;
    }
    return blocks;
}

/// Tries orders on one axis of a pair.
class AxisSearch {
public:
    AxisSearch(HypothesisTester& tester, const TensorPair& pair, std::size_t axis, const Dims& suspect)
        : tester_(tester),
          left_(*pair.left),
          right_(*pair.right),
          axis_(axis),
          suspect_(suspect),
          noun_(slice_noun(left_.shape, axis)) {
        const DType dtype = is_narrowing(left_.dtype, right_.dtype) ? right_.dtype : left_.dtype;
        left_prints_ = prints_along(tester, cast(left_, dtype), axis, suspect);
        right_prints_ = prints_along(tester, cast(right_, dtype), axis, suspect);
    }

    std::optional<Explanation> explain() {
        if (left_prints_ == right_prints_ || sorted(left_prints_) != sorted(right_prints_)) return std::nullopt;
        for (std::int64_t head = 4; head <= std::min(extent(), max_head_size); head += 2) {
            if (extent() % head != 0) continue;
            for (const Side halved : {Side::right, Side::left}) {
                if (auto found = by_rope_order(head, halved)) return found;
            }
        }
        return by_blocks();
    }

private:
    static Prints sorted(Prints prints) {
        std::ranges::sort(prints);
        return prints;
    }

    [[nodiscard]] std::int64_t extent() const { return left_.shape[axis_]; }

    /// RoPE rotates pairs of a head's features. They are either neighbours, or one in each half of the head.
    std::optional<Explanation> by_rope_order(std::int64_t head, Side halved) {
        Order order(extent());
        for (std::int64_t in_halves = 0; in_halves < extent(); ++in_halves) {
            const std::int64_t feature = in_halves % head;
            const std::int64_t interleaved = in_halves - feature + feature % (head / 2) * 2 + feature / (head / 2);
            const auto [from, to] =
                halved == Side::right ? std::pair(interleaved, in_halves) : std::pair(in_halves, interleaved);
            if (left_prints_[from] != right_prints_[to]) return std::nullopt;
            order[to] = from;
        }
        const std::optional<std::string> proviso = prove(blocks_of(order));
        if (!proviso) return std::nullopt;
        return Explanation{
            ExplanationKind::rope_order,
            fmt::format(
                "Equal in the other RoPE order{}: in heads of {} {}s, {} interleaves the pairs and {} has two halves",
                *proviso, head, noun_, name_of(halved == Side::right ? Side::left : Side::right), name_of(halved))};
    }

    std::optional<Explanation> by_blocks() {
        const Order order = SliceMatcher(left_prints_, right_prints_).match();
        const std::vector<Block> blocks = blocks_of(order);
        // Single numbers in another order are no blocks.
        if (volume(left_.shape) == extent() && 2 * std::ssize(blocks) > extent()) return std::nullopt;
        const std::optional<std::string> proviso = prove(blocks);
        if (!proviso) return std::nullopt;
        return Explanation{ExplanationKind::blocks_reordered, fmt::format("Equal blocks of {}s in another order{}: {}",
                                                                          noun_, *proviso, describe(order, blocks))};
    }

    /// The number of equal parts that give `order` when they are joined by name, as in 1, 10, 11, 2. Else 0.
    [[nodiscard]] std::int64_t parts_joined_by_name(const Order& order) const {
        constexpr std::int64_t max_parts = 4096;
        for (std::int64_t parts = 11; parts <= std::min(extent(), max_parts); ++parts) {
            if (extent() % parts != 0) continue;
            const std::int64_t size = extent() / parts;
            bool is_so = true;
            for (std::int64_t to = 1; to < extent() && is_so; ++to) {
                is_so = to % size != 0 ? order[to] == order[to - 1] + 1
                                       : std::to_string(order[to - 1] / size) < std::to_string(order[to] / size);
            }
            if (is_so) return parts;
        }
        return 0;
    }

    [[nodiscard]] std::string describe(const Order& order, std::span<const Block> blocks) const {
        constexpr std::size_t max_named = 5;
        if (blocks.size() == 2 && blocks[0].length == blocks[1].length) {
            return "the two halves are exchanged, as with gate and up";
        }
        if (const std::int64_t parts = parts_joined_by_name(order)) {
            return fmt::format("right has the left's {} parts sorted by name, with 10 before 2", parts);
        }
        std::vector<std::string> ranges;
        for (const Block& block : blocks.first(std::min(blocks.size(), max_named))) {
            ranges.push_back(fmt::format("{}:{}", block.from, block.from + block.length));
        }
        return fmt::format("right has the left's {}{}", join(ranges, ", "),
                           blocks.size() > max_named ? fmt::format(" and {} more", blocks.size() - max_named) : "");
    }

    std::optional<std::string> prove(std::span<const Block> blocks) {
        if (blocks.size() > max_blocks) return std::nullopt;
        TensorComposer composer(left_.dtype, left_.shape);
        Box part = Box::whole(left_.shape);
        Dims origin = part.origin;
        for (const Block& block : blocks) {
            part.origin[axis_] = block.from;
            part.shape[axis_] = block.length;
            origin[axis_] = block.to;
            composer.place(left_, part, origin);
        }
        return tester_.equal(std::move(composer).finish(left_), right_, suspect_);
    }

    HypothesisTester& tester_;
    const Tensor& left_;
    const Tensor& right_;
    std::size_t axis_;
    const Dims& suspect_;
    std::string noun_;
    Prints left_prints_;
    Prints right_prints_;
};

}  // namespace

std::string slice_noun(const Dims& shape, std::size_t axis) {
    if (shape.size() == 1) return "element";
    if (axis + 2 >= shape.size()) return axis + 1 == shape.size() ? "column" : "row";
    return fmt::format("axis-{} slice", axis);
}

std::optional<Explanation> explain_by_order(HypothesisTester& tester, const TensorPair& pair) {
    const Tensor& left = *pair.left;
    const Tensor& right = *pair.right;
    const bool can_be_alike =
        left.dtype == right.dtype || is_narrowing(left.dtype, right.dtype) || is_narrowing(right.dtype, left.dtype);
    if (left.shape != right.shape || !pair.comparison.first_index || !can_be_alike || !may_be_reordered(pair)) {
        return std::nullopt;
    }
    for (std::size_t axis = 0; axis < left.shape.size(); ++axis) {
        if (left.shape[axis] < 2 || left.shape[axis] > max_slices) continue;
        if (auto found = AxisSearch(tester, pair, axis, *pair.comparison.first_index).explain()) return found;
    }
    return std::nullopt;
}

}  // namespace shardwright
