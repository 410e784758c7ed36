#include "app/launch/rank_watch.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::launch {
namespace {

constexpr std::size_t lines_kept = 40;

void keep(std::deque<std::string>& lines, const std::string& line) {
    if (lines.size() == lines_kept) lines.pop_front();
    lines.push_back(line);
}

std::string text_of(const std::deque<std::string>& lines) {
    return join(std::vector(lines.begin(), lines.end()), "\n");
}

std::optional<int> number_after(std::string_view phrase, std::string_view text) {
    const std::size_t at = text.find(phrase);
    if (at == std::string_view::npos) return std::nullopt;
    int number = 0;
    const auto [end, error] = std::from_chars(text.data() + at + phrase.size(), text.data() + text.size(), number);
    return error == std::errc() ? std::optional(number) : std::nullopt;
}

/// The rank that mpirun or srun says has ended the job.
std::optional<int> rank_blamed_in(std::string_view line) {
    if (line.starts_with("Process name: [")) return number_after(line.find("],") != line.npos ? "]," : ",", line);
    if (line.starts_with("srun: error:")) {
        return number_after(line.find("tasks") != line.npos ? "tasks " : "task ", line);
    }
    return number_after("process rank ", line);
}

}  // namespace

RankWatch::RankWatch(int ranks, double timeout_seconds, Progress& progress, api::RankListener on_event,
                     std::function<double()> now)
    : ranks_(ranks),
      timeout_(timeout_seconds),
      progress_(progress),
      on_event_(std::move(on_event)),
      now_(std::move(now)) {}

void RankWatch::hear(std::string_view line) {
    const std::optional<RankMessage> message = RankMessage::take_from(line);
    if (failure_) return;
    if (!message) return hear_from_launcher(line);
    if (message->kind == RankMessage::Kind::refused) throw Error(ErrorKind::usage, "{}", message->text);
    if (message->kind == RankMessage::Kind::failed) return fail_with(message->rank, error_from(message->text));
    if (message->kind == RankMessage::Kind::died) {
        return fail(message->rank, fmt::format("{} {}", subject(message->rank), message->text));
    }
    if (is_of_job(message->rank)) return hear_from_rank(*message);
    if (message->kind == RankMessage::Kind::output) hear_from_launcher(message->text);
}

void RankWatch::hear_from_launcher(std::string_view line) {
    line = trim(line);
    if (line.find_first_not_of("-=") == std::string_view::npos) return;
    if (!blamed_by_launcher_) blamed_by_launcher_ = rank_blamed_in(line);
    keep(launcher_output_, printable(line));
    tell(api::RankEvent::Kind::output, -1, launcher_output_.back());
}

void RankWatch::hear_from_rank(const RankMessage& message) {
    Rank& rank = ranks_[message.rank];
    rank.last_heard = now_();
    if (message.kind == RankMessage::Kind::output) {
        keep(rank.output, printable(message.text));
        return tell(api::RankEvent::Kind::output, message.rank, rank.output.back());
    }
    if (message.kind == RankMessage::Kind::pulse) {
        if (const auto pulse = Pulse::parse(message.text)) take_pulse(message.rank, *pulse);
        return;
    }
    rank.has_started = true;
    rank.last_active = rank.last_heard;
    if (message.kind == RankMessage::Kind::phase) enter_phase(message.rank, message.text);
    if (message.kind == RankMessage::Kind::done) {
        enter_phase(message.rank, "");
        rank.is_done = true;
    }
}

void RankWatch::enter_phase(int rank, const std::string& phase) {
    std::string& current = ranks_[rank].phase;
    if (!current.empty()) tell(api::RankEvent::Kind::phase_ended, rank, current);
    current = phase;
    if (!current.empty()) tell(api::RankEvent::Kind::phase_began, rank, current);
}

void RankWatch::take_pulse(int number, const Pulse& pulse) {
    Rank& rank = ranks_[number];
    if (pulse.activity != rank.pulse.activity) rank.last_active = rank.last_heard;
    rank.pulse = pulse;

    const bool is_new_stage = number == 0 && !pulse.stage.empty() && pulse.stage != shown_.stage;
    if (is_new_stage) {
        shown_.stage = pulse.stage;
        for (Rank& each : ranks_) each.done = each.total = 0;
    }
    if (shown_.stage.empty()) return;
    Pulse sum;
    for (Rank& each : ranks_) {
        const bool is_in_stage = each.pulse.stage == shown_.stage;
        if (is_in_stage) each.total = each.pulse.total;
        each.done = is_in_stage ? each.pulse.done : each.total;
        sum.done += each.done;
        sum.total += each.total;
    }
    if (is_new_stage || sum.total != shown_.total) {
        progress_.begin(shown_.stage, sum.total);
        shown_.done = 0;
    }
    progress_.advance(sum.done - shown_.done);
    shown_.done = sum.done;
    shown_.total = sum.total;
}

void RankWatch::hear_of_exit(int launcher_status) {
    if (failure_ || (launcher_status == 0 && are_all_done())) return;
    const std::string ending = fmt::format("the launcher ended with status {}", launcher_status);
    require_any_started(ending);
    const auto is_busy = [](const Rank& rank) { return !rank.is_done; };
    if (!blamed_by_launcher_ && std::ranges::count_if(ranks_, is_busy) == 1) {
        blamed_by_launcher_ = static_cast<int>(std::ranges::find_if(ranks_, is_busy) - ranks_.begin());
    }
    if (!blamed_by_launcher_) return fail(-1, ending + ", and does not say which rank is the cause");
    fail(*blamed_by_launcher_, fmt::format("{} died, and {}", subject(*blamed_by_launcher_), ending));
}

void RankWatch::look_for_hang() {
    // While this process was stopped, or a listener kept it, the ranks could not be heard.
    const double time = now_();
    if (const double away = time - std::exchange(last_look_, time); away > std::max(1.0, timeout_ / 2)) {
        for (Rank& rank : ranks_) rank.last_active = rank.last_heard = time;
    }
    const std::string limit = format_duration(timeout_) + " (--timeout)";
    const bool is_quiet = is_all_quiet();
    if (is_quiet) require_any_started("none was heard of within " + limit);
    for (int number = 0; number < std::ssize(ranks_) && !failure_; ++number) {
        const Rank& rank = ranks_[number];
        if (rank.is_done || time - rank.last_active <= timeout_) continue;
        const bool is_alive = time - rank.last_heard < (is_quiet ? timeout_ / 2 : timeout_);
        if (rank.has_started && is_alive && rank.pulse.is_waiting) continue;
        if (rank.has_started) {
            fail(number, fmt::format("{} hangs: it has made no progress for {}", subject(number), limit));
        } else if (is_quiet) {
            fail(number, fmt::format("rank {} has not started within {}", number, limit));
        }
    }
    if (!failure_ && is_quiet && !are_all_done()) {
        fail(-1, fmt::format("the ranks have waited for each other for {}. Can they reach each other?", limit));
    }
}

bool RankWatch::are_all_done() const {
    return std::ranges::all_of(ranks_, &Rank::is_done);
}

bool RankWatch::is_all_quiet() const {
    return now_() - std::ranges::max_element(ranks_, {}, &Rank::last_active)->last_active > timeout_;
}

void RankWatch::fail_with(int reporter, const Error& error) {
    if (error.place().rank >= 0) return fail(error.place().rank, error.what(), error.kind());
    fail(reporter, fmt::format("rank {}: {}", reporter, error.what()), error.kind());
}

void RankWatch::fail(int rank, const std::string& message, ErrorKind kind) {
    Lines lines = is_of_job(rank) ? ranks_[rank].output : Lines();
    if (!is_of_job(rank) || blamed_by_launcher_ || !ranks_[rank].has_started) {
        lines.insert(lines.end(), launcher_output_.begin(), launcher_output_.end());
    }
    failure_ = RankFailure{rank, message, text_of(lines), kind};
    tell(api::RankEvent::Kind::failed, rank, message);
}

void RankWatch::tell(api::RankEvent::Kind kind, int rank, const std::string& text) const {
    if (on_event_) on_event_({kind, rank, text, now_()});
}

void RankWatch::require_any_started(std::string_view otherwise) const {
    if (std::ranges::any_of(ranks_, &Rank::has_started)) return;
    Lines lines = ranks_.front().output;
    lines.insert(lines.end(), launcher_output_.begin(), launcher_output_.end());
    throw Error(ErrorKind::io, "no rank could be started: {}{}{}", otherwise,
                lines.empty() ? "" : ". It said: ", join(std::vector(lines.begin(), lines.end()), " "));
}

std::string RankWatch::subject(int rank) const {
    if (rank < 0) return "a rank";
    if (!is_of_job(rank) || ranks_[rank].phase.empty()) return fmt::format("rank {}", rank);
    return fmt::format("rank {}, in the phase '{}',", rank, ranks_[rank].phase);
}

}  // namespace shardwright::launch
