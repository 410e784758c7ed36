#pragma once

#include <deque>

#include "app/launch/launch.h"
#include "app/launch/rank_message.h"

namespace shardwright::launch {

/// Follows the ranks of one job by what they print, and tells which is to blame if it goes wrong. Its functions throw
/// if the ranks turn out not to have been started properly.
class RankWatch {
public:
    /// `now` gives the seconds since the launch.
    RankWatch(int ranks, double timeout_seconds, Progress& progress, api::RankListener on_event,
              std::function<double()> now);

    void hear(std::string_view line);
    void hear_of_exit(int launcher_status);
    /// A rank that waits for others does not hang as long as it is alive and some rank gets on.
    void look_for_hang();

    [[nodiscard]] const std::optional<RankFailure>& failure() const { return failure_; }
    [[nodiscard]] bool are_all_done() const;
    /// Whether no rank has got anything done for as long as the timeout.
    [[nodiscard]] bool is_all_quiet() const;

private:
    using Lines = std::deque<std::string>;

    struct Rank {
        bool has_started = false;
        bool is_done = false;
        std::string phase;
        Pulse pulse;
        double last_heard = 0;
        double last_active = 0;
        /// Its bytes in the stage that `progress_` shows.
        std::int64_t done = 0;
        std::int64_t total = 0;
        Lines output;
    };

    void hear_from_launcher(std::string_view line);
    void hear_from_rank(const RankMessage& message);
    void enter_phase(int rank, const std::string& phase);
    void take_pulse(int rank, const Pulse& pulse);
    void fail_with(int reporter, const Error& error);
    void fail(int rank, const std::string& message, ErrorKind kind = ErrorKind::io);
    void tell(api::RankEvent::Kind kind, int rank, const std::string& text) const;
    void require_any_started(std::string_view otherwise) const;
    [[nodiscard]] bool is_of_job(int rank) const { return rank >= 0 && rank < std::ssize(ranks_); }
    [[nodiscard]] std::string subject(int rank) const;

    std::vector<Rank> ranks_;
    double timeout_;
    Progress& progress_;
    api::RankListener on_event_;
    std::function<double()> now_;
    double last_look_ = 0;
    Pulse shown_;
    Lines launcher_output_;
    std::optional<int> blamed_by_launcher_;
    std::optional<RankFailure> failure_;
};

}  // namespace shardwright::launch
