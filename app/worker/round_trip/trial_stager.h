#pragma once

#include <string>

#include "core/training/stager.h"

namespace shardwright::worker {

/// Passes the calls of a save on to another stager, and notes what a round trip asks about.
class TrialStager final : public training::Stager {
public:
    /// If it `defers`, nothing is copied until `synchronize`, so a save that does not call that writes zeros.
    TrialStager(std::shared_ptr<Stager> stager, bool defers) : stager_(std::move(stager)), defers_(defers) {}

    /// Whether the last two snapshots were in the same memory.
    [[nodiscard]] bool has_reused_buffer() const { return has_reused_buffer_; }

    [[nodiscard]] training::Snapshot stage(std::span<const training::Memory> sources) override;
    void synchronize() override;
    [[nodiscard]] bool should_synchronize_after_execute() const override;
    void close() override { stager_->close(); }

private:
    std::shared_ptr<Stager> stager_;
    bool defers_;
    std::vector<training::Memory> deferred_;
    std::vector<std::byte*> copies_;
    bool has_reused_buffer_ = false;
};

}  // namespace shardwright::worker
