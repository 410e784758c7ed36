#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/analysis/figures.h"
#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"

namespace shardwright {

/// Bin i holds the numbers in [start + i * bin_width, start + (i + 1) * bin_width). The width is the least power of two
/// with which 64 bins reach from the minimum to the maximum, or 0 if those are the same.
struct Histogram {
    double start = 0;
    double bin_width = 0;
    std::vector<std::int64_t> counts;
};

/// A complex element counts as its magnitude, a packed one as its two numbers, and a boolean as 0 or 1.
struct Statistics {
    std::int64_t count = 0;
    std::int64_t zeros = 0;
    std::int64_t subnormals = 0;
    std::int64_t nans = 0;
    std::int64_t infinities = 0;

    /// The rest is of the finite numbers. Without any, the norm is 0 and the other figures are NaN.
    long double min = 0;  ///< Exact for 64-bit integers too.
    long double max = 0;
    double mean = 0;
    double deviation = 0;  ///< The standard deviation of the population.
    double norm = 0;
    Histogram histogram;

    [[nodiscard]] std::int64_t non_finite() const { return nans + infinities; }
    [[nodiscard]] std::int64_t finite() const { return count - non_finite(); }
};

struct ShardStatistics {
    Shard shard;
    Statistics statistics;
    /// How it is unlike the tensor's other shards, as in "is all zeros". Empty if it is not.
    std::string oddity;
};

struct TensorStatistics {
    std::string name;
    DType dtype = DType::float32;
    Dims shape;
    Statistics statistics;
    /// In the order of their boxes: all with `by_shard`, and otherwise only the odd ones.
    std::vector<ShardStatistics> shards;
    /// Why some of it cannot be read, or empty. The figures are then those of the shards that can.
    std::string unreadable;
    /// What `validate` would fail or warn of, besides odd shards. A NaN in padding and a mask's infinities are none.
    std::vector<Flaw> flaws = {};

    [[nodiscard]] bool has_odd_shard() const;
};

struct StatisticsOptions {
    bool by_shard = false;
    /// Gets each result as it is finished, on one thread at a time. A flaw that `may_be_fresh` may yet be withdrawn.
    std::function<void(const TensorStatistics&)> on_result = {};
    ModelFacts facts = {};
    /// Sees each tile first, from several threads, so that another use of the numbers needs no pass of its own.
    std::function<void(const Tile&)> on_tile = {};
};

/// One result for each of `tensors`, from one pass. For a part of a tensor, pass a `sliced` one.
[[nodiscard]] std::vector<TensorStatistics> statistics_of(const Engine& engine, std::span<const Tensor> tensors,
                                                          const StatisticsOptions& options = {});

/// A tensor to measure by layer and expert too.
struct FiguresJob {
    const Tensor* tensor;
    const MappedTensor* place;
    /// If set, the same tensor at an earlier time, with the same shape and dtype. It is read in the same pass.
    const Tensor* earlier = nullptr;
};

struct Measured {
    TensorStatistics statistics;  ///< Its flaws are those before fresh weights are excused.
    TensorFigures figures;
    /// ‖now − earlier‖, and that over ‖earlier‖.
    double change = 0;
    double relative_change = 0;
};

/// One pass. `take` gets each job's result as it is finished, on one thread at a time.
void measure_figures(const Engine& engine, std::span<const FiguresJob> jobs, const StatisticsOptions& options,
                     const std::function<void(std::size_t job, Measured result)>& take);

/// Withdraws the flaws that the other tensors explain. `results` has one for each of `tensors`.
void excuse_fresh_weights(std::span<const Tensor> tensors, std::span<TensorStatistics> results);

}  // namespace shardwright
