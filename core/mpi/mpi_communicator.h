#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "core/ranks/communicator.h"

namespace shardwright::training {

struct MpiOptions {
    /// How long a rank waits for the others. It must cover the slowest rank's writing.
    std::chrono::milliseconds timeout = std::chrono::minutes(30);
    /// `MPI_Comm_c2f` of the ranks to use, if they are not MPI_COMM_WORLD. It spares this header mpi.h.
    std::optional<int> communicator = std::nullopt;
};

/// The ranks of an MPI job. It has a duplicate of the communicator, so it cannot disturb the trainer's own messages.
/// A rank that waits sleeps, and leaves its core to those that write.
///
/// If MPI is not initialised yet, it does that, and finalises it when destroyed. But after a timeout, or while an
/// exception passes, it does not: the process should then exit, which makes the launcher end the other ranks.
class MpiCommunicator final : public Communicator {
public:
    explicit MpiCommunicator(const MpiOptions& options = {});
    ~MpiCommunicator() override;

    [[nodiscard]] int rank() const override { return rank_; }
    [[nodiscard]] int size() const override { return size_; }
    [[nodiscard]] std::vector<std::string> all_gather(std::string_view message) override;
    /// Device memory goes through the host, a few megabytes at a time.
    void exchange(std::span<const Transfer> transfers) override;

    /// Collective. A Communicator of just the ranks below `count` for those, and null for the others. It must be
    /// destroyed before this one.
    [[nodiscard]] std::unique_ptr<MpiCommunicator> first_ranks(int count, MpiOptions options = {});

private:
    class Channel;

    std::unique_ptr<Channel> channel_;
    int rank_ = 0;
    int size_ = 1;
    int exceptions_at_start_;
};

}  // namespace shardwright::training
