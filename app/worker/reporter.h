#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "app/launch/rank_message.h"
#include "core/base/progress.h"
#include "core/ranks/communicator.h"

namespace shardwright::worker {

using launch::RankMessage;

/// The rank's number as the launcher gives it, before MPI can be asked. -1 if it does not.
[[nodiscard]] int announced_rank();

/// Sends a rank's messages. While it has a job, a thread of its own also sends pulses.
class Reporter {
public:
    explicit Reporter(int rank) : rank_(rank) {}

    void send(RankMessage::Kind kind, std::string text = {}) const;
    void set_rank(int rank) { rank_ = rank; }

    void enter_phase(std::string_view phase);

    void start_pulses(std::chrono::milliseconds interval);
    void stop_pulses() { pulses_ = {}; }
    [[nodiscard]] Progress& progress() { return progress_; }

    /// While one lives, the rank waits for others. If that lasts until a pulse, it is shown as the phase `name`.
    class Wait {
    public:
        explicit Wait(Reporter& reporter, std::string_view name = "wait");
        Wait(const Wait&) = delete;
        Wait& operator=(const Wait&) = delete;
        ~Wait();

    private:
        Reporter& reporter_;
        std::string outer_;
    };

private:
    void show(const std::string& phase);
    void send_pulses(const std::stop_token& stop, std::chrono::milliseconds interval);

    std::atomic<int> rank_;
    Progress progress_;
    std::mutex mutex_;
    std::int64_t activity_ = 0;
    std::string phase_;
    std::string wait_;  ///< Empty unless it waits.
    std::string shown_phase_;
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
