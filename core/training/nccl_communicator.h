#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "core/ranks/communicator.h"

namespace shardwright {
class NcclLink;
}  // namespace shardwright

namespace shardwright::training {

struct NcclOptions {
    /// How long NCCL may take to connect, and for one exchange. All ranks have met just before either, so it need not
    /// cover a slow one. It should be shorter than the timeout of the other Communicator.
    std::chrono::milliseconds timeout = std::chrono::minutes(10);
};

/// Ranks that have a GPU each. What goes from one's GPU to another's travels by NCCL, and all else by the Communicator
/// that it is built on. It has a communicator and a stream of its own, so it cannot disturb the trainer's.
///
/// After a timeout or an error of NCCL's on any rank, all ranks abort their NCCL communicators and throw the same
/// Error. `exchange` then fails for good, whereas `ranks` can still be used.
class NcclCommunicator final : public Communicator {
public:
    /// It is collective: rank 0's NCCL id reaches the others through `ranks`, which must outlive it. `gpu` is CUDA's
    /// ordinal. If a rank has no GPU or no NCCL, or two have the same GPU, all throw.
    NcclCommunicator(Communicator& ranks, int gpu, const NcclOptions& options = {});
    ~NcclCommunicator() override;

    [[nodiscard]] int rank() const override { return ranks_.rank(); }
    [[nodiscard]] int size() const override { return ranks_.size(); }
    [[nodiscard]] std::vector<std::string> all_gather(std::string_view message) override {
        return ranks_.all_gather(message);
    }
    /// All ranks must call it, also those without transfers. The trainer's work on the memory must be complete.
    void exchange(std::span<const Transfer> transfers) override;

    /// By NCCL, from this rank, so far.
    [[nodiscard]] std::int64_t bytes_sent() const { return bytes_sent_; }

private:
    [[nodiscard]] bool is_on_own_gpu(const Memory& memory) const;
    /// `work` says whether it ended in time.
    void run_on_link(std::string_view activity, const std::function<bool()>& work);

    Communicator& ranks_;
    int gpu_;
    NcclOptions options_;
    /// Null once it is aborted.
    std::unique_ptr<NcclLink> link_;
    std::string cause_of_abort_;
    std::int64_t bytes_sent_ = 0;
};

}  // namespace shardwright::training
