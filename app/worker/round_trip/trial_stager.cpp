#include "app/worker/round_trip/trial_stager.h"

#include <algorithm>

namespace shardwright::worker {

training::Snapshot TrialStager::stage(std::span<const training::Memory> sources) {
    training::Snapshot snapshot = stager_->stage(sources);
    has_reused_buffer_ = snapshot.copies == copies_;
    copies_ = snapshot.copies;
    if (!defers_) return snapshot;
    stager_->synchronize();
    for (std::size_t i = 0; i < sources.size(); ++i) std::fill_n(copies_[i], sources[i].size, std::byte{0});
    deferred_.assign(sources.begin(), sources.end());
    return snapshot;
}

void TrialStager::synchronize() {
    stager_->synchronize();
    for (std::size_t i = 0; i < deferred_.size(); ++i) deferred_[i].copy_to_host(copies_[i]);
    deferred_.clear();
}

bool TrialStager::should_synchronize_after_execute() const {
    return defers_ || stager_->should_synchronize_after_execute();
}

}  // namespace shardwright::worker
