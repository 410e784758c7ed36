#include "core/analysis/departures.h"

#include <algorithm>
#include <cmath>

#include "core/analysis/anomalies.h"

namespace shardwright {
namespace {

// A move is the logarithm of one step's RMS over that of the step before.

constexpr double unbounded = std::numeric_limits<double>::infinity();
constexpr double unknown_move = std::numeric_limits<double>::quiet_NaN();

/// A weight may move this many times as far as its peers do, or as it did itself the time before.
constexpr double leeway = 2;
/// Even in a warm-up, all of them together do not speed up by more than this factor and this move.
constexpr double most_speedup = 5;
constexpr double first_stir = 0.1;
/// Sound growth is no faster than this power of the step's number: linear updates under a rate that rises linearly. A
/// weight that has just left zero may be a little faster.
constexpr double steepest_power = 2;
constexpr double steepest_power_from_zero = 3;

/// When the moves that nothing explains come to a departure.
struct Limit {
    double slack;   ///< So much of each is noise.
    double factor;  ///< What the rest of them, one after another, must come to.
    double sudden;  ///< Or what one must, from a course that is known.
};

/// Weight decay shrinks some sound weights far, and gains and biases are freer than matrices.
Limit limit_for(bool is_matrix, bool is_growth) {
    if (is_growth) return is_matrix ? Limit{0.02, 1.8, 1.8} : Limit{0.1, 2, 2};
    return is_matrix ? Limit{0.02, 8, 3} : Limit{0.5, 8, 3};
}

/// Moves in one direction that nothing explains, one after another.
struct Streak {
    double excess = 0;
    std::size_t onset = 0;
    float start = 0;  ///< The RMS before `onset`.
};

struct Track {
    double pace = unknown_move;  ///< Its last move that was explained.
    Streak growth = {};
    Streak shrinking = {};
    std::optional<Departure> departure = std::nullopt;
    float start = 0;  ///< The RMS before its departure.
};

double quantile_of(std::vector<double> values, double share) {
    if (values.empty()) return 0;
    const auto at = values.begin() + std::lround(share * static_cast<double>(values.size() - 1));
    std::ranges::nth_element(values, at);
    return *at;
}

/// Of two, the quieter speaks for both.
double move_of_peers(const std::vector<double>& moves) {
    if (moves.size() < 2) return 0;
    if (moves.size() > 2) return lower_median(moves);
    return std::abs(moves[0]) < std::abs(moves[1]) ? moves[0] : moves[1];
}

/// How the weights move from one step to the next that has been read.
struct Stride {
    Stride(std::span<const RunRow> rows, const StepFigures& before, const StepFigures& now, double log_of_time)
        : span(log_of_time), moves(rows.size(), unknown_move) {
        std::vector<double> sizes;
        for (std::size_t row = 0; row < rows.size(); ++row) {
            if (rows[row].is_matrix && before.rms_of(row) > 0) sizes.push_back(before.rms_of(row));
        }
        usual_size = quantile_of(std::move(sizes), 0.75);

        std::vector<double> of_all;
        std::vector<std::vector<double>> of_modules;
        for (std::size_t row = 0; row < rows.size(); ++row) {
            // A bias that is smaller than the weights beside it may double without meaning anything.
            const double floor = rows[row].is_matrix ? 0 : usual_size;
            const double move = std::log(std::hypot(now.rms_of(row), floor) / std::hypot(before.rms_of(row), floor));
            if (!rows[row].is_weight || !std::isfinite(move)) continue;
            moves[row] = move;
            if (rows[row].is_matrix) of_all.push_back(move);
            of_modules.resize(std::max(of_modules.size(), rows[row].module + 1));
            of_modules[rows[row].module].push_back(move);
        }
        std::ranges::transform(of_modules, std::back_inserter(modules), move_of_peers);
        if (of_all.size() < 4) return;
        low = quantile_of(of_all, 0.25);
        high = quantile_of(std::move(of_all), 0.75);
    }

    /// How far the row's peers, or most of the model, move up (1) or down (-1). Never negative.
    [[nodiscard]] double shared(const RunRow& row, double direction) const {
        const double of_peers = row.module < modules.size() ? modules[row.module] : 0;
        return std::max({0.0, direction * of_peers, direction > 0 ? high : -low});
    }

    double span;  ///< The logarithm of the later step's number over the earlier's.
    std::vector<double> moves;
    std::vector<double> modules;
    double usual_size = 0;
    double low = 0;
    double high = 0;
};

class CourseFinder {
public:
    CourseFinder(std::span<const RunRow> rows, std::span<const RunStep> steps)
        : rows_(rows), steps_(steps), tracks_(rows.size()) {
        for (std::size_t step = 0; step < steps.size(); ++step) {
            are_numbered_ =
                are_numbered_ && steps[step].number && (step == 0 || steps[step - 1].number < steps[step].number);
        }
    }

    RunCourse find() && {
        std::optional<std::size_t> before;
        for (std::size_t step = 0; step < steps_.size(); ++step) {
            const StepFigures* now = steps_[step].figures.get();
            if (now == nullptr) continue;
            // What is left of a damaged step may be any part of a tensor.
            if (now->damage.empty()) {
                if (before) advance(*before, step);
                before = step;
            }
            for (const auto& [row, flaw] : now->flaws) {
                first_flaw_ = std::min(first_flaw_, step);
                const bool is_blank = flaw.kind == Anomaly::Kind::blank;
                if (tracks_[row].departure) continue;
                tracks_[row].departure = {row, step, is_blank ? Departure::Kind::blank : Departure::Kind::non_finite, 1,
                                          step};
            }
        }
        return summary();
    }

private:
    [[nodiscard]] double time_of(std::size_t step) const {
        return are_numbered_ ? static_cast<double>(steps_[step].number.value_or(0)) : static_cast<double>(step + 1);
    }

    void advance(std::size_t before, std::size_t step) {
        const StepFigures& earlier = *steps_[before].figures;
        const StepFigures& now = *steps_[step].figures;
        Stride stride(rows_, earlier, now, time_of(before) > 0 ? std::log(time_of(step) / time_of(before)) : unbounded);
        for (std::size_t row = 0; row < rows_.size(); ++row) {
            Track& track = tracks_[row];
            if (!track.departure && now.flaw_of(row) == nullptr) judge(row, step, earlier.rms_of(row), stride);
            if (!track.departure || track.start <= 0) continue;
            const double ratio = static_cast<double>(now.rms_of(row)) / track.start;
            const bool is_growth = track.departure->kind == Departure::Kind::grows;
            if (is_growth ? ratio > track.departure->ratio : ratio > 0 && ratio < track.departure->ratio) {
                track.departure->ratio = ratio;
                track.departure->furthest = step;
            }
        }
        last_stride_ = std::move(stride);
    }

    /// How far the row may move up (1) or down (-1) in a sound run.
    [[nodiscard]] double allowance(std::size_t row, float size, const Stride& stride, double direction) const {
        const double pace = tracks_[row].pace;
        const bool may_be_from_zero = rows_[row].is_matrix ? 2 * size < stride.usual_size : size < 0.5;
        const double power = may_be_from_zero ? steepest_power_from_zero : steepest_power;
        const double most = direction > 0 ? power * stride.span : unbounded;
        const double shared = leeway * stride.shared(rows_[row], direction);
        if (!last_stride_ || std::isnan(pace)) {
            return may_be_from_zero && !rows_[row].is_matrix ? most : std::min(most, shared);
        }

        // A stride from step 0 has no span, but is as long as the number that it ends at.
        const double stretch = std::max(1.0, std::isinf(last_stride_->span) ? std::min(std::expm1(stride.span), 4.0)
                                                                            : stride.span / last_stride_->span);
        const double own = std::max(0.0, direction * pace) * stretch;
        const double precedent = std::max(own, last_stride_->shared(rows_[row], direction) * stretch);
        return std::min({most, std::max(shared, leeway * own), most_speedup * precedent + first_stir});
    }

    void judge(std::size_t row, std::size_t step, float size, const Stride& stride) {
        Track& track = tracks_[row];
        const double move = stride.moves[row];
        if (std::isnan(move)) return void(track = {});
        const bool is_growth = move > 0;
        const Limit limit = limit_for(rows_[row].is_matrix, is_growth);
        const double excess = std::abs(move) - allowance(row, size, stride, is_growth ? 1 : -1) - limit.slack;
        if (excess <= 0) return void(track = {.pace = move});

        (is_growth ? track.shrinking : track.growth) = {};
        Streak& streak = is_growth ? track.growth : track.shrinking;
        // A ripple just before a leap is not its beginning.
        if (10 * streak.excess < std::min(excess, 1.0)) streak = {streak.excess, step, size};
        streak.excess += excess;
        const bool is_sudden = !std::isnan(track.pace) && excess >= std::log(limit.sudden);
        if (is_sudden || streak.excess >= std::log(limit.factor)) {
            track.departure = {row, streak.onset, is_growth ? Departure::Kind::grows : Departure::Kind::shrinks, 1,
                               step};
            track.start = streak.start;
        }
        // Until it has had a course, its peers are all that there is to go by.
        if (std::isnan(track.pace) && !rows_[row].is_matrix) track.pace = move;
    }

    [[nodiscard]] RunCourse summary() const {
        RunCourse course;
        for (const Track& track : tracks_) {
            if (!track.departure) continue;
            course.departures.push_back(*track.departure);
            course.first_departure = std::min(course.first_departure.value_or(steps_.size()), track.departure->step);
        }
        std::ranges::stable_sort(course.departures, {}, [&](const Departure& departure) {
            const bool is_flaw = departure.kind >= Departure::Kind::non_finite;
            const bool is_late = departure.step >= first_flaw_;
            return std::tuple(is_late, is_late ? departure.step : 0, !is_flaw, !rows_[departure.row].is_weight,
                              -std::abs(std::log(departure.ratio)));
        });
        for (std::size_t step = 0; step < course.first_departure.value_or(steps_.size()); ++step) {
            if (steps_[step].figures && steps_[step].figures->damage.empty()) course.last_sound = step;
        }
        return course;
    }

    std::span<const RunRow> rows_;
    std::span<const RunStep> steps_;
    bool are_numbered_ = true;
    std::vector<Track> tracks_;
    std::optional<Stride> last_stride_;
    std::size_t first_flaw_ = std::numeric_limits<std::size_t>::max();
};

/// The middle one of the steps in [begin, end) that have not been read.
std::optional<std::size_t> middle_unread(std::span<const RunStep> steps, std::size_t begin, std::size_t end) {
    std::vector<std::size_t> unread;
    for (std::size_t step = begin; step < end; ++step) {
        if (!steps[step].figures) unread.push_back(step);
    }
    return unread.empty() ? std::nullopt : std::optional(unread[unread.size() / 2]);
}

}  // namespace

RunCourse course_of(std::span<const RunRow> rows, std::span<const RunStep> steps) {
    return CourseFinder(rows, steps).find();
}

std::optional<std::size_t> next_to_search(std::span<const RunStep> steps, const RunCourse& course) {
    if (steps.empty()) return std::nullopt;
    if (!steps.front().figures) return 0;
    if (course.first_departure) {
        return middle_unread(steps, course.last_sound.value_or(0), *course.first_departure);
    }
    if (!steps.back().figures) return steps.size() - 1;
    // Much growth is sound between two steps that lie far apart, so the longest stretches are halved a few times.
    std::pair<std::size_t, std::size_t> longest;
    for (std::size_t begin = 0, step = 1; step < steps.size(); ++step) {
        if (!steps[step].figures) continue;
        if (step - begin > longest.second - longest.first) longest = {begin, step};
        begin = step;
    }
    const bool is_short = (longest.second - longest.first) * 6 <= steps.size();
    return is_short ? std::nullopt : middle_unread(steps, longest.first, longest.second);
}

std::string describe(const Departure& departure) {
    switch (departure.kind) {
        case Departure::Kind::grows: return "grows " + format_ratio(departure.ratio);
        case Departure::Kind::shrinks: return "shrinks " + format_ratio(1 / departure.ratio);
        case Departure::Kind::non_finite: return "holds NaN or infinity";
        case Departure::Kind::blank: break;
    }
    return "is zero-filled or empty";
}

int rank_to_blame(const StepFigures& step, std::size_t row) {
    const Anomaly* flaw = step.flaw_of(row);
    return flaw != nullptr && flaw->shard ? flaw->shard->rank : step.holders_of(row).largest;
}

}  // namespace shardwright
