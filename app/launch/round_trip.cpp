#include <algorithm>

#include "app/launch/launch.h"
#include "app/launch/mpi_launcher.h"
#include "app/launch/round_trip/preflight.h"
#include "app/launch/round_trip/request.h"
#include "app/launch/round_trip/result.h"
#include "app/launch/scratch_folder.h"
#include "converters/api/options.h"
#include "converters/shardwright.h"
#include "core/base/text.h"
#include "core/storage/local/staged_target.h"

namespace shardwright::launch {
namespace {

/// A run that is still training may finish another step between two launches.
api::InputRequest with_fixed_step(api::InputRequest source) {
    const runs::Resolved resolved = runs::resolve(source.path, source.step, formats());
    if (!resolved.run || source.step) return source;
    if (resolved.step.members.empty()) {
        source.path = resolved.step.label();
    } else {
        source.step = resolved.step.number;
    }
    return source;
}

void add_word(std::string& words, const std::string& word) {
    if (words.find(word) == std::string::npos) words += (words.empty() ? "" : "+") + word;
}

class Runner {
public:
    Runner(const api::InputRequest& source, const api::RoundTripRequest& request, const EngineOptions& engine,
           Progress& progress, const api::RankListener& on_event)
        : request_(request), suite_(suite_of(request)), progress_(progress), on_event_(on_event) {
        const std::string& size =
            request.synthetic.empty() && source.path.empty() ? suite_.synthetic : request.synthetic;
        if (size.empty() && source.path.empty()) {
            throw Error(ErrorKind::usage, "a round trip needs a checkpoint, or a size such as --synthetic 2GB");
        }
        if (size.empty()) {
            if (overlaps(scratch_parent(request) / "shardwright-scratch", runs::local_path(source.path))) {
                throw Error(ErrorKind::usage, "{} is in the source, which is never changed. Choose another --scratch.",
                            scratch_parent(request).string());
            }
            common_.source = with_fixed_step(source);
            source_ = common_.open_model();
        } else if (const std::string options = shell_words_of(source); !options.empty()) {
            throw Error(ErrorKind::usage, "a synthetic state is used whole, so{} would have no effect", options);
        } else {
            common_.synthetic_bytes = parse_bytes(size);
        }
        common_.rules = request.rules;
        common_.device = lower_case(request.device);
        if (!request.rank_memory.empty()) common_.rank_memory = parse_bytes(request.rank_memory);
        common_.engine = {.threads = engine.threads, .memory = engine.memory};
    }

    /// For each trip, why it is skipped, or "". Throws where it is the request that is wrong.
    [[nodiscard]] std::vector<std::string> find_obstacles() const {
        std::vector<std::string> obstacles;
        obstacles.reserve(suite_.trips.size());
        for (const api::RoundTrip& trip : suite_.trips) {
            const TripOrder order = order_for(trip);
            obstacles.push_back(obstacle_to(order, model_for(order), request_));
        }
        return obstacles;
    }

    api::RoundTripReport run(const api::CheckListener& on_check) && {
        // Whatever would stop the suite should do so before it has run for an hour.
        const std::vector<std::string> obstacles = find_obstacles();
        if (std::ranges::none_of(obstacles, &std::string::empty)) {
            throw Error(ErrorKind::usage, "no round trip can be run: {}", obstacles.front());
        }

        start_ = std::chrono::steady_clock::now();
        for (std::size_t i = 0; i < suite_.trips.size(); ++i) {
            const api::RoundTrip& trip = suite_.trips[i];
            Check check{trip.name.empty() ? "round-trip" : "round-trip: " + trip.name};
            check.message = obstacles[i].empty() && !can_launch() ? "the MPI job has lost a rank" : obstacles[i];
            const double began = now();
            if (check.message.empty()) run_trip(order_for(trip), check);
            check.seconds = now() - began;
            if (on_check) on_check(check);
            report_.checks.push_back(std::move(check));
        }
        return std::move(report_);
    }

private:
    [[nodiscard]] TripOrder order_for(const api::RoundTrip& trip) const {
        TripOrder order = common_;
        order.trip = trip;
        return order;
    }

    [[nodiscard]] Checkpoint model_for(const TripOrder& order) const { return source_ ? *source_ : order.open_model(); }

    void run_trip(TripOrder order, Check& check) {
        const ScratchFolder scratch(scratch_parent(request_), "shardwright-scratch-");
        order.folder = scratch.path();
        const Checkpoint model = model_for(order);
        TripRecord record{.uncovered = count_uncovered(order, model)};
        record.faults = state_bound_elsewhere(model, order.trip);
        if (!record.has_faults()) record.saved = launch(save_task, order, order.trip.save_as, record);
        if (!record.has_faults()) {
            order.groups = record.saved.front().groups;
            record.loaded = launch(load_task, order, order.trip.load_as, record);
        }
        if (!record.saved.empty()) add_word(report_.transport, record.has_used_nccl() ? "nccl" : "mpi");
        if (order.trip.saves_again && !record.has_faults()) compare_saves(order, record, progress_);
        judge(order, model, record, check);
        const std::string hardware = record.hardware();
        if (check.status == CheckStatus::fail || hardware == last_hardware_) return;
        check.message += "; " + hardware;
        last_hardware_ = hardware;
    }

    std::vector<TripResult> launch(const char* task, const TripOrder& order, const std::string& mesh,
                                   TripRecord& record) {
        const int ranks = Mesh::parse(mesh).ranks();
        const double offset = now();
        const LaunchOutcome outcome = launch_workers({task, order.encode(), ranks, order.folder, order.folder},
                                                     request_.launch, progress_, [&](api::RankEvent event) {
                                                         event.seconds += offset;
                                                         hear(event);
                                                     });
        while (!open_phases_.empty()) {
            const auto [rank, position] = *open_phases_.begin();
            hear({api::RankEvent::Kind::phase_ended, rank, report_.phases[position].name, now()});
        }
        report_.ranks = std::max(report_.ranks, ranks);
        if (const auto& failure = outcome.failure) {
            record.faults.push_back({.message = describe(*failure), .rank = failure->rank});
            return {};
        }
        std::vector<TripResult> results(outcome.results.size());
        std::ranges::transform(outcome.results, results.begin(), TripResult::decode);
        if (!results.front().refusal.empty()) throw Error(ErrorKind::usage, "{}", results.front().refusal);
        add_word(report_.device, results.front().is_on_gpu ? "cuda" : "cpu");
        return results;
    }

    void hear(const api::RankEvent& event) {
        if (event.kind == api::RankEvent::Kind::phase_began) {
            open_phases_[event.rank] = report_.phases.size();
            report_.phases.push_back({event.rank, event.text, event.seconds, event.seconds});
        } else if (event.kind == api::RankEvent::Kind::phase_ended) {
            report_.phases[open_phases_.at(event.rank)].ended = event.seconds;
            open_phases_.erase(event.rank);
        }
        if (on_event_) on_event_(event);
    }

    [[nodiscard]] double now() const {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

    const api::RoundTripRequest& request_;
    TripSuite suite_;
    Progress& progress_;
    const api::RankListener& on_event_;
    TripOrder common_;
    std::optional<Checkpoint> source_;
    std::chrono::steady_clock::time_point start_;
    std::map<int, std::size_t> open_phases_;  ///< By rank, the position in the report.
    std::string last_hardware_;               ///< A suite tells it only when it changes.
    api::RoundTripReport report_;
};

}  // namespace

void require_fit(const api::InputRequest& source, const api::RoundTripRequest& request) {
    Progress unused;
    std::ignore = Runner(source, request, {}, unused, {}).find_obstacles();
}

api::RoundTripReport run_round_trips(const api::InputRequest& source, const api::RoundTripRequest& request,
                                     const EngineOptions& engine, Progress& progress,
                                     const api::CheckListener& on_check, const api::RankListener& on_event) {
    require_valid(request);
    return Runner(source, request, engine, progress, on_event).run(on_check);
}

}  // namespace shardwright::launch
