#include "core/analysis/statistics.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/analysis/odd_shards.h"
#include "core/analysis/piece_tally.h"
#include "core/analysis/scan.h"
#include "core/base/checked.h"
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
    StatisticsTally(const Device& device, const FiguresJob& job, const StatisticsOptions& options,
                    std::function<void(Measured)> take)
        : device_(device),
          tensor_(*job.tensor),
          earlier_(job.earlier),
          options_(options),
          take_(std::move(take)),
          map_(tensor_),
          expected_(expectation_of(tensor_, options.facts)),
          blanks_(tensor_, expected_),
          pieces_(device, *job.place),
          summaries_(map_.shards().size()) {}

    void take(const Tile& tile) override {
        if (options_.on_tile) options_.on_tile(tile);
        for (const ShardLookup::Part& part : map_.parts_of(tile.box)) {
            const std::byte* data = consecutive(device_, tile, part.box, width_of(tensor_.dtype));
            blanks_.take(part.shard, part.box, data);
            const Summary summary = pieces_.take(tile, part.shard, part.box, data);
            const std::scoped_lock lock(mutex_);
            summaries_[part.shard].merge(summary);
        }
        if (earlier_ == nullptr) return;
        const std::int64_t count = volume(tile.box.shape);
        const Elements before{tensor_.dtype, tile.second_reader.read(*earlier_, tile.box).data()};
        std::byte* marks = tile.scratch.take(round_up(count, 64) / 8).data();
        const Difference found =
            device_.reductions().compare(before, {tensor_.dtype, tile.bytes.data()}, count, {}, marks);
        const std::scoped_lock lock(mutex_);
        difference_.merge(found);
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
        TensorFigures figures{pieces_.finish(expected_.padding), flaws, unreadable};
        for (const ShardStatistics& shard : shards) {
            if (shard.oddity.empty()) continue;
            figures.flaws.push_back({"odd-shard", CheckStatus::warn, shard.oddity, shard.shard});
        }
        const Wide gap_squares = difference_.gap_squares + difference_.non_finite_gap;
        Measured result{{tensor_.name, tensor_.dtype, tensor_.shape, statistics_from(std::move(total)),
                         std::move(shards), unreadable, std::move(flaws)},
                        std::move(figures),
                        static_cast<double>(std::sqrt(gap_squares)),
                        gap_squares == 0 ? 0 : static_cast<double>(std::sqrt(gap_squares / difference_.left_squares))};
        result.figures.norm = result.statistics.statistics.norm;
        if (options_.on_result) options_.on_result(result.statistics);
        take_(std::move(result));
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
    const Tensor* earlier_;
    const StatisticsOptions& options_;
    std::function<void(Measured)> take_;
    ShardLookup map_;
    Expectation expected_;
    BlankFinder blanks_;
    PieceTally pieces_;
    std::mutex mutex_;
    std::vector<Summary> summaries_;
    Difference difference_;
};

}  // namespace

bool TensorStatistics::has_odd_shard() const {
    return std::ranges::any_of(shards, [](const ShardStatistics& shard) { return !shard.oddity.empty(); });
}

void measure_figures(const Engine& engine, std::span<const FiguresJob> jobs, const StatisticsOptions& options,
                     const std::function<void(std::size_t, Measured)>& take) {
    std::vector<TensorJob> streams;
    streams.reserve(jobs.size());
    for (const FiguresJob& job : jobs) streams.push_back({.tensor = job.tensor, .twin = job.earlier});
    scan(engine, "Measuring", streams, [&](std::size_t job) {
        return std::make_unique<StatisticsTally>(engine.device(), jobs[job], options,
                                                 [&take, job](Measured result) { take(job, std::move(result)); });
    });
}

void excuse_fresh_weights(std::span<const Tensor> tensors, std::span<TensorStatistics> results) {
    std::vector<std::vector<Flaw>> flaws;
    flaws.reserve(results.size());
    for (TensorStatistics& result : results) flaws.push_back(std::move(result.flaws));
    excuse_fresh_weights(tensors, flaws);
    for (std::size_t i = 0; i < results.size(); ++i) results[i].flaws = std::move(flaws[i]);
}

std::vector<TensorStatistics> statistics_of(const Engine& engine, std::span<const Tensor> tensors,
                                            const StatisticsOptions& options) {
    const ModelMap map = ModelMap::of(tensors);
    std::vector<FiguresJob> jobs;
    jobs.reserve(tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) jobs.push_back({&tensors[i], &map.tensors[i]});
    std::vector<TensorStatistics> results(tensors.size());
    measure_figures(engine, jobs, options,
                    [&](std::size_t job, Measured result) { results[job] = std::move(result.statistics); });
    excuse_fresh_weights(tensors, results);
    return results;
}

}  // namespace shardwright
