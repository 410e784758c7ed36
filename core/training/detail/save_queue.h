#pragma once

#include <deque>

#include "core/training/detail/gathered_values.h"
#include "core/training/detail/save_job.h"

namespace shardwright::training::detail {

/// Begins saves, and finalises them in order. Both are collective.
class SaveQueue {
public:
    explicit SaveQueue(const Context& context) : context_(context) {}
    SaveQueue(const SaveQueue&) = delete;
    SaveQueue& operator=(const SaveQueue&) = delete;
    ~SaveQueue();

    /// With no `stager`, the job reads the state's own memory.
    std::shared_ptr<SaveJob> begin(const State& state, const std::filesystem::path& path, const SaveOptions& options,
                                   Stager* stager);

    /// Up to and including `last`, or all. True if those are over. A save that fails leaves the queue, and is thrown.
    bool finalise(Patience patience, const SaveJob* last = nullptr);

    [[nodiscard]] bool is_empty() const { return jobs_.empty(); }

private:
    struct Draft;

    /// Who writes what. It holds for as long as every rank describes its tensors as before.
    struct CachedPlan {
        std::string own_description;
        /// With the main replicas chosen, and, once it is needed, with the replicas sharing the work.
        std::shared_ptr<const GlobalIndex> index;
        std::shared_ptr<const GlobalIndex> balanced = nullptr;
    };

    void announce(Draft& draft, const std::filesystem::path& path, const SaveOptions& options);
    [[nodiscard]] std::vector<std::string> gather_contents(Draft& draft);
    [[nodiscard]] SaveJob::Input plan(Draft& draft, const std::vector<std::string>& contents,
                                      const std::filesystem::path& path, const SaveOptions& options);

    Context context_;
    CachedPlan cached_;
    std::deque<std::shared_ptr<SaveJob>> jobs_;
};

}  // namespace shardwright::training::detail
