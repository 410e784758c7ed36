#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "app/operations/ranks/rank_message.h"
#include "core/base/progress.h"
#include "core/training/communicator.h"

namespace shardwright::worker {

using operations::RankMessage;

/// The rank's number as the launcher gives it, before MPI can be asked. -1 if it does not.
[[nodiscard]] int announced_rank();

/// Sends a rank's messages. While it has a job, a thread of its own also sends pulses.
class Reporter {
public:
    explicit Reporter(int rank) : rank_(rank) {}

    void send(RankMessage::Kind kind, std::string text = {}) const;
    void set_rank(int rank) { rank_ = rank; }

    void start_pulses(std::chrono::milliseconds interval);
    void stop_pulses() { pulses_ = {}; }
    [[nodiscard]] Progress& progress() { return progress_; }

    /// While one lives, the rank waits for others.
    class Wait {
    public:
        explicit Wait(Reporter& reporter);
        Wait(const Wait&) = delete;
        Wait& operator=(const Wait&) = delete;
        ~Wait();

    private:
        Reporter& reporter_;
    };

private:
    void send_pulses(const std::stop_token& stop, std::chrono::milliseconds interval);

    std::atomic<int> rank_;
    Progress progress_;
    std::atomic<std::int64_t> activity_ = 0;
    std::atomic<bool> is_waiting_ = false;
    std::jthread pulses_;
};

/// Tells the Reporter of the time that a rank spends in `ranks`.
class ReportingCommunicator final : public training::Communicator {
public:
    ReportingCommunicator(Communicator& ranks, Reporter& reporter) : ranks_(ranks), reporter_(reporter) {}

    [[nodiscard]] int rank() const override { return ranks_.rank(); }
    [[nodiscard]] int size() const override { return ranks_.size(); }
    [[nodiscard]] std::vector<std::string> all_gather(std::string_view message) override;
    void exchange(std::span<const training::Transfer> transfers) override;

private:
    Communicator& ranks_;
    Reporter& reporter_;
};

}  // namespace shardwright::worker
