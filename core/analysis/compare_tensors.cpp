#include "core/analysis/compare_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <deque>
#include <mutex>

#include "core/analysis/scan.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/engine/device.h"
#include "core/tensor/index_at.h"

namespace shardwright {
namespace {

constexpr std::int64_t word_bits = 64;

/// How many of the bits [begin, end) are set. `marks` must be whole words.
std::int64_t count_marks(const std::byte* marks, std::int64_t begin, std::int64_t end) {
    std::int64_t count = 0;
    for (std::int64_t at = begin - begin % word_bits; at < end; at += word_bits) {
        auto word = load<std::uint64_t>(marks + at / 8);
        if (end - at < word_bits) word &= (std::uint64_t{1} << (end - at)) - 1;
        count += std::popcount(at < begin ? word >> (begin - at) : word);
    }
    return count;
}

/// How many elements are marked in an array of `shape` with `strides`, which starts at the mark `first`.
std::int64_t count_marks(const std::byte* marks, std::int64_t first, std::span<const std::int64_t> shape,
                         std::span<const std::int64_t> strides) {
    if (shape.size() == 1 && strides[0] == 1) return count_marks(marks, first, first + shape[0]);
    if (shape.empty()) return count_marks(marks, first, first + 1);
    std::int64_t count = 0;
    for (std::int64_t i = 0; i < shape[0]; ++i) {
        count += count_marks(marks, first + i * strides[0], shape.subspan(1), strides.subspan(1));
    }
    return count;
}

/// The differing elements in each shard of one side.
class ShardCounts {
public:
    explicit ShardCounts(const Tensor& tensor) : map_(tensor), counts_(map_.shards().size()) {}

    void add(const Box& tile, const std::byte* marks, std::int64_t differing) {
        const Dims strides = c_strides(tile.shape);
        for (const auto& [shard, box] : map_.parts_of(tile)) {
            if (box == tile) {
                counts_[shard] += differing;
                continue;
            }
            const StridedCopy runs = StridedCopy{1, box.shape, strides, strides}.merged();
            counts_[shard] +=
                count_marks(marks, offset_of(box.origin, tile.origin, strides), runs.shape, runs.from_strides);
        }
    }

    void append_to(std::vector<DifferingShard>& shards, Side side) const {
        const std::ptrdiff_t first = std::ssize(shards);
        for (std::size_t i = 0; i < counts_.size(); ++i) {
            if (counts_[i] > 0) shards.push_back({side, map_.shards()[i], counts_[i]});
        }
        std::ranges::sort(shards.begin() + first, shards.end(), {},
                          [](const DifferingShard& found) -> const Dims& { return found.shard.box.origin; });
    }

private:
    ShardLookup map_;
    std::vector<std::atomic<std::int64_t>> counts_;
};

struct Settings {
    const Device& device;
    const std::optional<Tolerance>& tolerance;
    const std::function<void(const Comparison&)>& on_result;
};

/// Streams the common parts of a pair.
class DifferenceTally final : public Tally {
public:
    DifferenceTally(const Settings& settings, const TensorJob& job, TensorPair& pair)
        : settings_(settings),
          left_(*job.tensor),
          right_(*job.twin),
          pair_(pair),
          criterion_{settings.tolerance},
          left_counts_(left_),
          right_counts_(right_) {
        if (!criterion_.tolerance && left_.dtype != right_.dtype) criterion_.tolerance = Tolerance{};
        const MappedTensor* mapped = pair.mapped;
        if (mapped == nullptr || !mapped->is_stacked()) return;
        for (const std::optional<std::size_t>& axis : {mapped->layers.axis, mapped->experts.axis}) {
            if (!axis) continue;
            if (pair.left->shape[*axis] != pair.right->shape[*axis]) return;
            stacked_axes_.push_back(*axis);
        }
        cells_.resize(mapped->cell_count());
    }

    void take(const Tile& tile) override {
        const Elements left{left_.dtype, tile.bytes.data()};
        const Elements right{right_.dtype, tile.second_reader.read(right_, tile.box).data()};
        const std::int64_t count = volume(tile.box.shape);
        std::byte* marks = tile.scratch.take(round_up(count, word_bits) / 8).data();
        const Difference found = compare(tile.box, left, right, marks);
        if (found.differing > 0) {
            left_counts_.add(tile.box, marks, found.differing);
            right_counts_.add(tile.box, marks, found.differing);
        }
        const auto spans_cells = [&](std::size_t axis) { return tile.box.shape[axis] > 1; };
        const bool is_of_several = !cells_.empty() && std::ranges::any_of(stacked_axes_, spans_cells);
        if (is_of_several) take_by_cell(tile, left, right, marks);
        const std::scoped_lock lock(mutex_);
        total_.add(found, count);
        if (!cells_.empty() && !is_of_several) cell_at(tile.box.origin).add(found, count);
    }

    void finish(const std::string& unreadable) override {
        pair_.difference = total_.difference;
        Comparison& result = pair_.comparison;
        static_cast<DifferenceFigures&>(result) = figures_of(total_);
        result.is_equal = result.is_equal && unreadable.empty();
        result.unreadable = unreadable;
        left_counts_.append_to(result.shards, Side::left);
        right_counts_.append_to(result.shards, Side::right);
        for (std::int64_t i = 0; unreadable.empty() && i < std::ssize(cells_); ++i) {
            const std::int64_t experts = pair_.mapped->experts.extent();
            result.cells.push_back({figures_of(cells_[i]), pair_.mapped->layers.number_at(i / experts),
                                    pair_.mapped->experts.number_at(i % experts)});
        }
        if (settings_.on_result) settings_.on_result(result);
    }

private:
    struct Sum {
        Difference difference;
        std::int64_t compared = 0;

        void add(const Difference& more, std::int64_t count) {
            difference.merge(more);
            compared += count;
        }
    };

    /// The elements are those of `box`, and the result's positions are in the whole tensor.
    [[nodiscard]] Difference compare(const Box& box, Elements left, Elements right, std::byte* marks) const {
        const std::int64_t count = volume(box.shape);
        Difference found = settings_.device.reductions().compare(left, right, count, criterion_, marks);
        if (found.differing == 0) return found;
        for (std::int64_t* position : {&found.first, &found.left.first, &found.right.first}) {
            if (*position < count) *position = position_in_tensor(index_at(box, *position));
        }
        return found;
    }

    /// Gathers each cell's elements first, since they may lie in many short runs.
    void take_by_cell(const Tile& tile, Elements left, Elements right, std::byte* marks) {
        Box starts{tile.box.origin, Dims(tile.box.axes(), 1)};
        Box part = tile.box;
        for (const std::size_t axis : stacked_axes_) std::swap(starts.shape[axis], part.shape[axis]);
        const Dims strides = c_strides(tile.box.shape);
        std::array<std::vector<std::byte>, 2> room;
        const auto part_of = [&](Elements all, std::vector<std::byte>& gathered) {
            const Elements first = all.from(offset_of(part.origin, tile.box.origin, strides));
            if (is_c_order(part.shape, strides)) return first;
            gathered.resize(volume(part.shape) * width_of(all.dtype));
            settings_.device.gather({width_of(all.dtype), part.shape, strides, c_strides(part.shape)}, first.data,
                                    gathered.data());
            return Elements{all.dtype, gathered.data()};
        };
        for (std::int64_t i = 0; i < volume(starts.shape); ++i) {
            part.origin = index_at(starts, i);
            const Difference found = compare(part, part_of(left, room[0]), part_of(right, room[1]), marks);
            const std::scoped_lock lock(mutex_);
            cell_at(part.origin).add(found, volume(part.shape));
        }
    }

    [[nodiscard]] Sum& cell_at(const Dims& index) {
        return cells_[pair_.mapped->cell_at(index) - pair_.mapped->first_cell];
    }

    [[nodiscard]] DifferenceFigures figures_of(const Sum& sum) const {
        const Difference& found = sum.difference;
        DifferenceFigures figures{.compared = sum.compared, .differing = found.differing};
        figures.is_equal = found.differing == 0 && pair_.left->shape == pair_.right->shape &&
                           (settings_.tolerance || left_.dtype == right_.dtype);
        figures.max_abs = static_cast<double>(found.max_gap + found.non_finite_gap);
        const Wide gap_squares = found.gap_squares + found.non_finite_gap;
        figures.relative_l2 = gap_squares == 0 ? 0 : static_cast<double>(std::sqrt(gap_squares / found.left_squares));
        if (std::isfinite(gap_squares) && found.left_squares > 0 && found.right_squares > 0) {
            const Wide product = (found.left_squares + found.right_squares - gap_squares) / 2;
            const Wide lengths = std::sqrt(found.left_squares * found.right_squares);
            figures.cosine = std::clamp(static_cast<double>(product / lengths), -1.0, 1.0);
        }
        if (found.differing > 0) figures.first_index = index_at(Box::whole(left_.shape), found.first);
        return figures;
    }

    [[nodiscard]] std::int64_t position_in_tensor(const Dims& index) const {
        return offset_of(index, Dims(index.size(), 0), c_strides(left_.shape));
    }

    const Settings& settings_;
    const Tensor& left_;
    const Tensor& right_;
    TensorPair& pair_;
    Criterion criterion_;
    ShardCounts left_counts_;
    ShardCounts right_counts_;
    std::vector<std::size_t> stacked_axes_;
    std::mutex mutex_;
    Sum total_;
    std::vector<Sum> cells_;
};

}  // namespace

bool are_comparable(DType a, DType b) {
    return (kind_of(a) == NumberKind::packed) == (kind_of(b) == NumberKind::packed);
}

std::optional<std::size_t> only_differing_axis(const Dims& a, const Dims& b) {
    if (a.size() != b.size() || a == b) return std::nullopt;
    const auto [in_a, in_b] = std::ranges::mismatch(a, b);
    if (!std::equal(in_a + 1, a.end(), in_b + 1)) return std::nullopt;
    return in_a - a.begin();
}

std::pair<Tensor, Tensor> common_parts(const Tensor& left, const Tensor& right) {
    Box common = Box::whole(left.shape);
    for (std::size_t axis = 0; axis < common.axes(); ++axis) {
        common.shape[axis] = std::min(left.shape[axis], right.shape[axis]);
    }
    return {sliced(left, common), sliced(right, common)};
}

Compared compared_from(const Tensor& tensor) {
    return {tensor.dtype, tensor.shape, fmt::format("{} {}", name_of(tensor.dtype), format_shape(tensor.shape))};
}

void compare_tensors(const Engine& engine, std::span<TensorPair> pairs, const std::optional<Tolerance>& tolerance,
                     const std::function<void(const Comparison&)>& on_result) {
    std::deque<std::pair<Tensor, Tensor>> cut;
    std::vector<TensorJob> jobs;
    std::vector<TensorPair*> streamed;
    for (TensorPair& pair : pairs) {
        const Tensor* left = pair.left;
        const Tensor* right = pair.right;
        pair.comparison.name = left->name;
        pair.comparison.role = role_of(*left);
        pair.comparison.left = compared_from(*left);
        pair.comparison.right = compared_from(*right);
        if (only_differing_axis(left->shape, right->shape)) {
            left = &cut.emplace_back(common_parts(*left, *right)).first;
            right = &cut.back().second;
        }
        if (left->shape == right->shape && are_comparable(left->dtype, right->dtype)) {
            jobs.push_back({.tensor = left, .twin = right});
            streamed.push_back(&pair);
        } else if (on_result) {
            on_result(pair.comparison);
        }
    }
    const Settings settings{engine.device(), tolerance, on_result};
    scan(engine, "Comparing", jobs,
         [&](std::size_t job) { return std::make_unique<DifferenceTally>(settings, jobs[job], *streamed[job]); });
}

}  // namespace shardwright
