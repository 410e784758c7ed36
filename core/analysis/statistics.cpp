#include "core/analysis/statistics.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/analysis/odd_shards.h"
#include "core/analysis/scan.h"
#include "core/engine/device.h"
#include "core/engine/reductions.h"
#include "core/engine/tile_part.h"

namespace shardwright {
namespace {

Statistics statistics_from(Summary summary) {
    constexpr double nan = std::numeric_limits<double>::quiet_NaN();
    Statistics statistics{
        summary.count, summary.zeros, summary.subnormals, summary.nans, summary.infinities, nan, nan, nan, nan, 0, {}};
    if (summary.finite() == 0) return statistics;
    const auto finite = static_cast<Wide>(summary.finite());
    // Adding 0 turns -0 into 0. Which of the two came first depends on the layout.
    statistics.min = summary.min + 0;
    statistics.max = summary.max + 0;
    statistics.mean = static_cast<double>(summary.mean);
    statistics.deviation = static_cast<double>(std::sqrt(summary.spread / finite));
    statistics.norm = static_cast<double>(std::sqrt(summary.spread + finite * summary.mean * summary.mean));
    statistics.histogram = {static_cast<double>(summary.bins.start + 0), static_cast<double>(summary.bins.width),
                            std::move(summary.bins.counts)};
    return statistics;
}

class StatisticsTally final : public Tally {
public:
    StatisticsTally(const Device& device, const Tensor& tensor, const StatisticsOptions& options,
                    TensorStatistics& result)
        : device_(device),
          tensor_(tensor),
          options_(options),
          result_(result),
          map_(tensor),
          summaries_(map_.shards().size()) {}

    void take(const Tile& tile) override {
        for (const ShardLookup::Part& part : map_.parts_of(tile.box)) {
            const Elements elements{tensor_.dtype, consecutive(device_, tile, part.box, width_of(tensor_.dtype))};
            const Summary summary = device_.reductions().summarize(elements, volume(part.box.shape));
            const std::scoped_lock lock(mutex_);
            summaries_[part.shard].merge(summary);
        }
    }

    void finish(const std::string& unreadable) override {
        Summary total;
        std::vector<ShardStatistics> shards;
        for (std::size_t i = 0; i < summaries_.size(); ++i) {
            if (summaries_[i].count == 0) continue;
            total.merge(summaries_[i]);
            shards.push_back({map_.shards()[i], statistics_from(std::move(summaries_[i])), {}});
        }
        if (kind_of(component_of(tensor_.dtype)) == NumberKind::floating) {
            flag_odd_shards(shards, true_rows_in(options_.true_rows, tensor_));
        }
        if (!options_.by_shard) {
            std::erase_if(shards, [](const ShardStatistics& shard) { return shard.oddity.empty(); });
            shards.shrink_to_fit();
        }
        std::ranges::sort(shards, {},
                          [](const ShardStatistics& shard) -> const Dims& { return shard.shard.box.origin; });
        result_ = {tensor_.name,      tensor_.dtype, tensor_.shape, statistics_from(std::move(total)),
                   std::move(shards), unreadable};
        if (options_.on_result) options_.on_result(result_);
    }

private:
    const Device& device_;
    const Tensor& tensor_;
    const StatisticsOptions& options_;
    TensorStatistics& result_;
    ShardLookup map_;
    std::mutex mutex_;
    std::vector<Summary> summaries_;
};

}  // namespace

std::vector<TensorStatistics> statistics_of(const Engine& engine, std::span<const Tensor> tensors,
                                            const StatisticsOptions& options) {
    std::vector<TensorJob> jobs;
    jobs.reserve(tensors.size());
    for (const Tensor& tensor : tensors) jobs.push_back({&tensor});
    std::vector<TensorStatistics> results(tensors.size());
    scan(engine, "Measuring", jobs, [&](std::size_t job) {
        return std::make_unique<StatisticsTally>(engine.device(), tensors[job], options, results[job]);
    });
    return results;
}

}  // namespace shardwright
