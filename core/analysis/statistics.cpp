#include "core/analysis/statistics.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/analysis/odd_shards.h"
#include "core/analysis/scan.h"
#include "core/base/units.h"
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
          expected_(expectation_of(tensor, options.facts)),
          blanks_(tensor, expected_),
          summaries_(map_.shards().size()) {}

    void take(const Tile& tile) override {
        for (const ShardLookup::Part& part : map_.parts_of(tile.box)) {
            const Elements elements{tensor_.dtype, consecutive(device_, tile, part.box, width_of(tensor_.dtype))};
            const Summary summary = device_.reductions().summarize(elements, volume(part.box.shape));
            blanks_.take(part.shard, part.box, elements.data);
            const std::scoped_lock lock(mutex_);
            summaries_[part.shard].merge(summary);
        }
    }

    void finish(const std::string& unreadable) override {
        std::vector<Flaw> flaws = flaws_found();
        Summary total;
        std::vector<ShardStatistics> shards;
        std::vector<ShardStatistics> gaps;
        for (std::size_t i = 0; i < summaries_.size(); ++i) {
            if (summaries_[i].count == 0) continue;
            total.merge(summaries_[i]);
            (expected_.padding.covers(i) ? gaps : shards)
                .push_back({map_.shards()[i], statistics_from(std::move(summaries_[i])), {}});
        }
        if (kind_of(component_of(tensor_.dtype)) == NumberKind::floating && expected_.has_like_shards()) {
            flag_odd_shards(shards, expected_);
        }
        std::ranges::move(gaps, std::back_inserter(shards));
        if (!options_.by_shard) {
            std::erase_if(shards, [](const ShardStatistics& shard) { return shard.oddity.empty(); });
            shards.shrink_to_fit();
        }
        std::ranges::sort(shards, {},
                          [](const ShardStatistics& shard) -> const Dims& { return shard.shard.box.origin; });
        result_ = {tensor_.name,      tensor_.dtype, tensor_.shape,   statistics_from(std::move(total)),
                   std::move(shards), unreadable,    std::move(flaws)};
        if (options_.on_result) options_.on_result(result_);
    }

private:
    std::vector<Flaw> flaws_found() {
        std::int64_t nans = 0;
        std::int64_t infinities = 0;
        bool is_rest_zeros = true;
        for (std::size_t i = 0; i < summaries_.size(); ++i) {
            if (expected_.padding.covers(i)) continue;
            nans += summaries_[i].nans;
            infinities += summaries_[i].infinities;
            is_rest_zeros = is_rest_zeros && summaries_[i].zeros == summaries_[i].finite();
        }
        std::vector<Flaw> flaws = blanks_.finish();
        const bool may_be_padding = expected_.padding.is_hidden();
        if (nans > 0) {
            flaws.push_back(
                {"nan", may_be_padding ? CheckStatus::warn : CheckStatus::fail, "holds " + counted(nans, "NaN")});
        }
        if (const CheckStatus status = expected_.status_of_infinities(is_rest_zeros);
            infinities > 0 && status != CheckStatus::pass) {
            flaws.push_back({"infinite", status, "holds " + counted(infinities, "infinite value")});
        }
        if (is_empty_weight(tensor_)) flaws.push_back({"empty", CheckStatus::fail, "has no elements"});
        return flaws;
    }

    const Device& device_;
    const Tensor& tensor_;
    const StatisticsOptions& options_;
    TensorStatistics& result_;
    ShardLookup map_;
    Expectation expected_;
    BlankFinder blanks_;
    std::mutex mutex_;
    std::vector<Summary> summaries_;
};

}  // namespace

bool TensorStatistics::has_odd_shard() const {
    return std::ranges::any_of(shards, [](const ShardStatistics& shard) { return !shard.oddity.empty(); });
}

std::vector<TensorStatistics> statistics_of(const Engine& engine, std::span<const Tensor> tensors,
                                            const StatisticsOptions& options) {
    std::vector<TensorJob> jobs;
    jobs.reserve(tensors.size());
    for (const Tensor& tensor : tensors) jobs.push_back({&tensor});
    std::vector<TensorStatistics> results(tensors.size());
    scan(engine, "Measuring", jobs, [&](std::size_t job) {
        return std::make_unique<StatisticsTally>(engine.device(), tensors[job], options, results[job]);
    });
    std::vector<std::vector<Flaw>> flaws;
    flaws.reserve(results.size());
    for (TensorStatistics& result : results) flaws.push_back(std::move(result.flaws));
    excuse_fresh_weights(tensors, flaws);
    for (std::size_t i = 0; i < results.size(); ++i) results[i].flaws = std::move(flaws[i]);
    return results;
}

}  // namespace shardwright
