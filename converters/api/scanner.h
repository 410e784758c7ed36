#pragma once

#include "converters/api/figure_cache.h"
#include "core/analysis/statistics.h"

namespace shardwright::api {

/// Reads the figures of one checkpoint, and keeps them. The scans of the window and `stats` all go through this.
class Scanner {
public:
    /// `checkpoint` has been through the options of `how`, and must outlive this. `identity` is from before those.
    Scanner(const Checkpoint& checkpoint, Identity identity, const InputRequest& how);

    /// Takes what the cache has.
    void recall();

    struct Pass {
        /// The positions of the tensors to read.
        std::vector<std::size_t> tensors = {};
        /// If not empty, one for each of those, as in `FiguresJob`.
        std::vector<const Tensor*> earlier = {};
        StatisticsOptions options = {};
        /// Both are called on one thread at a time.
        std::function<void(std::size_t tensor, Measured& result)> on_measured = {};
        std::function<void(SharedFigures)> on_partial = {};
    };

    /// Damage does not stop it. If it is cancelled, it keeps what `run_scan` says.
    [[nodiscard]] SharedFigures read(const Pass& pass, const EngineOptions& engine, Progress& progress);

    /// Whether the tensor is known whole.
    [[nodiscard]] bool knows(std::size_t tensor) const;
    [[nodiscard]] SharedFigures figures() const;
    [[nodiscard]] const ModelMap& map() const { return *map_; }
    [[nodiscard]] const FigureCache& cache() const { return cache_; }

private:
    /// Returns whether nothing was left out.
    [[nodiscard]] bool keep(bool replaces) const;

    const Checkpoint& checkpoint_;
    std::shared_ptr<const ModelMap> map_;
    FigureCache cache_;
    /// Whether it is the checkpoint as it is stored, with all its weights, so that a verdict is of that.
    bool is_whole_;
    Readings readings_;
};

/// Whether `how` takes a checkpoint as it is stored, and all of its weights.
[[nodiscard]] bool takes_all_weights(InputRequest how);

}  // namespace shardwright::api
