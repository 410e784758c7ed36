#pragma once

#include <optional>
#include <string>
#include <vector>

namespace shardwright::views {

/// What each rank of a run has done so far. Times are in seconds. A rank below 0 is the launcher, which has no row.
class RankHistory {
public:
    struct Span {
        std::size_t phase;  ///< Its place in `phases()`.
        double began;
        std::optional<double> ended = std::nullopt;
    };

    struct Rank {
        std::vector<Span> spans = {};  ///< In the order in which they began.
        std::vector<double> failures = {};
    };

    void begin_phase(int rank, const std::string& phase, double time);
    /// Gives how long it took, or nothing if it had not begun.
    std::optional<double> end_phase(int rank, const std::string& phase, double time);
    /// The other ranks end with it, so all open phases do.
    void mark_failure(int rank, double time);
    /// It never goes back.
    void advance_to(double time);

    [[nodiscard]] const std::vector<Rank>& ranks() const { return ranks_; }
    /// In the order in which they were first seen.
    [[nodiscard]] const std::vector<std::string>& phases() const { return phases_; }
    /// Open phases reach this far.
    [[nodiscard]] double now() const { return now_; }

private:
    Rank& rank_numbered(int rank);

    std::vector<Rank> ranks_;
    std::vector<std::string> phases_;
    double now_ = 0;
};

}  // namespace shardwright::views
