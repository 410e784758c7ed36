#pragma once

#include <memory>

#include "app/worker/tasks.h"
#include "core/gpu/cuda_module.h"
#include "core/training/nccl_communicator.h"
#include "core/training/stager.h"

namespace shardwright::worker {

/// Where the ranks keep their state, and how they send it: each on a GPU of its own with NCCL, or else all in host
/// memory with MPI. Every call is collective, and gives all ranks the same answer or the same Error.
class RankDevices {
public:
    /// `wanted` is "auto", "cpu", "cuda" or "cuda:N". Only "auto" falls back, and only where GPUs or NCCL are
    /// lacking. Where they are there but fail, the Error is of the kind `device`.
    RankDevices(const std::string& wanted, const RankContext& context);

    [[nodiscard]] const Device& device() const { return *device_; }
    [[nodiscard]] bool is_gpu() const { return device_ != &cpu_device(); }
    /// A few words, if "auto" fell back.
    [[nodiscard]] const std::string& why_no_gpu() const { return why_no_gpu_; }
    [[nodiscard]] training::Communicator& ranks() const { return watched_nccl_ ? *watched_nccl_ : context_.ranks; }

    /// What this rank has sent by NCCL so far. This call is not collective.
    [[nodiscard]] std::int64_t nccl_bytes() const { return nccl_ ? nccl_->bytes_sent() : 0; }

    /// The one that a trainer would take. This call is not collective.
    [[nodiscard]] std::shared_ptr<training::Stager> make_stager(bool caches) const;

    /// The bytes of state that every rank has room for, if a snapshot of it `is_staged`.
    [[nodiscard]] std::int64_t room_for_state(bool is_staged) const;

private:
    void take_gpu(const std::string& wanted);

    const RankContext& context_;
    const Device* device_ = &cpu_device();
    GpuInfo gpu_{};
    std::string why_no_gpu_;
    std::unique_ptr<training::NcclCommunicator> nccl_;
    std::unique_ptr<training::Communicator> watched_nccl_;
};

}  // namespace shardwright::worker
