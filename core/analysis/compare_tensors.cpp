#include "core/analysis/compare_tensors.h"

#include <fmt/core.h>

#include <algorithm>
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
    const Reductions& reductions;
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
    }

    void take(const Tile& tile) override {
        const std::int64_t count = volume(tile.box.shape);
        const Elements right{right_.dtype, tile.second_reader.read(right_, tile.box).data()};
        std::byte* marks = tile.scratch.take(round_up(count, word_bits) / 8).data();
        Difference found =
            settings_.reductions.compare({left_.dtype, tile.bytes.data()}, right, count, criterion_, marks);
        if (found.differing > 0) {
            left_counts_.add(tile.box, marks, found.differing);
            right_counts_.add(tile.box, marks, found.differing);
            for (std::int64_t* position : {&found.first, &found.left.first, &found.right.first}) {
                if (*position < count) *position = position_in_tensor(index_at(tile.box, *position));
            }
        }
        const std::scoped_lock lock(mutex_);
        total_.merge(found);
        compared_ += count;
    }

    void finish(const std::string& unreadable) override {
        pair_.difference = total_;
        Comparison& result = pair_.comparison;
        result.is_equal = total_.differing == 0 && unreadable.empty() && pair_.left->shape == pair_.right->shape &&
                          (settings_.tolerance || left_.dtype == right_.dtype);
        result.unreadable = unreadable;
        result.compared = compared_;
        result.differing = total_.differing;
        result.max_abs = static_cast<double>(total_.max_gap + total_.non_finite_gap);
        const Wide gap_squares = total_.gap_squares + total_.non_finite_gap;
        result.relative_l2 = gap_squares == 0 ? 0 : static_cast<double>(std::sqrt(gap_squares / total_.left_squares));
        if (total_.differing > 0) result.first_index = index_at(Box::whole(left_.shape), total_.first);
        left_counts_.append_to(result.shards, Side::left);
        right_counts_.append_to(result.shards, Side::right);
        if (settings_.on_result) settings_.on_result(result);
    }

private:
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
    std::mutex mutex_;
    Difference total_;
    std::int64_t compared_ = 0;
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
    const Settings settings{engine.device().reductions(), tolerance, on_result};
    scan(engine, "Comparing", jobs,
         [&](std::size_t job) { return std::make_unique<DifferenceTally>(settings, jobs[job], *streamed[job]); });
}

}  // namespace shardwright
