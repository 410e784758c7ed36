#include "views/rank_history.h"

#include <algorithm>

namespace shardwright::views {

RankHistory::Rank& RankHistory::rank_numbered(int rank) {
    if (rank >= std::ssize(ranks_)) ranks_.resize(static_cast<std::size_t>(rank) + 1);
    return ranks_[rank];
}

void RankHistory::begin_phase(int rank, const std::string& phase, double time) {
    if (rank < 0) return;
    const auto number = static_cast<std::size_t>(std::ranges::find(phases_, phase) - phases_.begin());
    if (number == phases_.size()) phases_.push_back(phase);
    rank_numbered(rank).spans.push_back({number, time});
    advance_to(time);
}

std::optional<double> RankHistory::end_phase(int rank, const std::string& phase, double time) {
    if (rank < 0) return std::nullopt;
    advance_to(time);
    std::vector<Span>& spans = rank_numbered(rank).spans;
    const auto open = std::find_if(spans.rbegin(), spans.rend(),
                                   [&](const Span& span) { return !span.ended && phases_[span.phase] == phase; });
    if (open == spans.rend()) return std::nullopt;
    open->ended = time;
    return time - open->began;
}

void RankHistory::mark_failure(int rank, double time) {
    if (rank >= 0) rank_numbered(rank).failures.push_back(time);
    for (Rank& each : ranks_) {
        for (Span& span : each.spans) span.ended = span.ended.value_or(time);
    }
    advance_to(time);
}

void RankHistory::advance_to(double time) {
    now_ = std::max(now_, time);
}

}  // namespace shardwright::views
