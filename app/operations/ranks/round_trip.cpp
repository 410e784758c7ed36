#include "app/operations/ranks/round_trip.h"

#include <algorithm>

#include "app/operations/devices.h"
#include "app/operations/ranks/launch.h"
#include "app/operations/ranks/scratch_folder.h"
#include "app/operations/ranks/trip_suite.h"
#include "app/operations/ranks/trip_verdict.h"
#include "converters/recipes/megatron_args.h"
#include "converters/shardwright.h"
#include "core/analysis/diff.h"
#include "core/base/text.h"
#include "core/layout/bound_state.h"
#include "core/storage/staged_target.h"

namespace shardwright::operations {
namespace {

namespace fs = std::filesystem;

TripSuite suite_of(const RoundTripRequest& request) {
    const RoundTrip& trip = request.trip;
    if (request.suite.empty()) {
        if (trip.save_as.empty() || trip.load_as.empty()) {
            throw Error(ErrorKind::usage,
                        "a round trip needs both --save-as and --load-as, as in --save-as tp=2,pp=4 --load-as "
                        "tp=4,pp=2, or else a --suite, such as builtin");
        }
        require_valid(trip);
        return {{trip}};
    }
    if (!(trip.save_as + trip.load_as + trip.format).empty() || trip.is_async || trip.is_fully_parallel) {
        throw Error(ErrorKind::usage,
                    "a --suite has its own layouts, formats and modes. Leave out --save-as, --load-as, --to, --async "
                    "and --fully-parallel.");
    }
    return TripSuite::named(request.suite);
}

/// A run that is still training may finish another step between two launches.
InputRequest with_fixed_step(InputRequest source) {
    const runs::Resolved resolved = runs::resolve(source.path, source.step, formats());
    if (resolved.step && !source.step) source.path = resolved.path;
    return source;
}

Checkpoint open_together(const std::vector<SavedGroup>& groups) {
    Checkpoint all;
    for (const SavedGroup& group : groups) {
        Checkpoint part = open_checkpoint(group.path);
        std::ranges::move(part.tensors, std::back_inserter(all.tensors));
        std::ranges::move(part.items, std::back_inserter(all.items));
    }
    return all;
}

/// Flat optimizer buckets would come through bit for bit, and be of no use to a trainer with another layout.
std::vector<Finding> state_bound_elsewhere(Checkpoint model, const RoundTrip& trip) {
    const auto bound = std::ranges::find(model.tensors, Binding::flat_optimizer,
                                         [](const Tensor& tensor) { return binding_of(tensor.name); });
    const std::string name = bound != model.tensors.end() ? bound->name : "";
    try {
        recipes::recover_args(model);
        for (const std::string& mesh : {trip.save_as, trip.load_as}) {
            Checkpoint copy = model;
            release_bound_state(copy, Mesh::parse(mesh));
        }
    } catch (const Error& error) {
        return {{error.what(), name}};
    }
    return {};
}

void add_word(std::string& words, const std::string& word) {
    if (words.find(word) == std::string::npos) words += (words.empty() ? "" : "+") + word;
}

class Runner {
public:
    Runner(const InputRequest& source, const RoundTripRequest& request, const EngineOptions& engine, Progress& progress,
           const RankListener& on_event)
        : request_(request), suite_(suite_of(request)), progress_(progress), on_event_(on_event) {
        const std::string& size =
            request.synthetic.empty() && source.path.empty() ? suite_.synthetic : request.synthetic;
        if (size.empty() && source.path.empty()) {
            throw Error(ErrorKind::usage, "a round trip needs a checkpoint, or a size such as --synthetic 2GB");
        }
        if (size.empty()) {
            if (overlaps(scratch_parent() / "shardwright-scratch", runs::local_path(source.path))) {
                throw Error(ErrorKind::usage, "{} is in the source, which is never changed. Choose another --scratch.",
                            scratch_parent().string());
            }
            common_.source = with_fixed_step(source);
            source_ = common_.open_model();
        } else if (const std::string options = input_arguments(source); !options.empty()) {
            throw Error(ErrorKind::usage, "a synthetic state is used whole, so{} would have no effect", options);
        } else {
            common_.synthetic_bytes = parse_bytes(size);
        }
        common_.rules = request.rules;
        common_.device = lower_case(request.device);
        if (!request.rank_memory.empty()) common_.rank_memory = parse_bytes(request.rank_memory);
        common_.engine = {.threads = engine.threads, .memory = engine.memory};
    }

    RoundTripReport run(const CheckListener& on_check) && {
        // Whatever would stop the suite should do so before it has run for an hour.
        std::vector<std::string> obstacles;
        obstacles.reserve(suite_.trips.size());
        for (const RoundTrip& trip : suite_.trips) obstacles.push_back(obstacle_to(order_for(trip)));

        if (std::ranges::none_of(obstacles, &std::string::empty)) {
            throw Error(ErrorKind::usage, "no round trip can be run: {}", obstacles.front());
        }

        start_ = std::chrono::steady_clock::now();
        for (std::size_t i = 0; i < suite_.trips.size(); ++i) {
            const RoundTrip& trip = suite_.trips[i];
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
    [[nodiscard]] fs::path scratch_parent() const {
        return request_.scratch.empty() ? fs::temp_directory_path() : request_.scratch;
    }

    [[nodiscard]] TripOrder order_for(const RoundTrip& trip) const {
        TripOrder order = common_;
        order.trip = trip;
        return order;
    }

    [[nodiscard]] Checkpoint model_for(const TripOrder& order) const { return source_ ? *source_ : order.open_model(); }

    /// Throws if a layout does not divide the model.
    static std::size_t count_uncovered(const TripOrder& order, const Checkpoint& model) {
        std::size_t most = 0;
        for (const std::string& mesh : {order.trip.save_as, order.trip.load_as}) {
            const Layout layout = order.layout(mesh);
            most = std::max(most, place(as_held(model, order.trip, layout), layout).uncovered.size());
        }
        return most;
    }

    /// Why a trip is skipped, or "". Throws where it is the request that is wrong.
    [[nodiscard]] std::string obstacle_to(const TripOrder& order) const {
        const Checkpoint model = model_for(order);
        if (!model.damage.empty()) return "the checkpoint is damaged, so there is nothing to compare with";
        if (model.tensors.empty()) return "the checkpoint has no tensors";
        if (order.trip.expects_other_seed && source_) return "only a synthetic state has a seed";
        const auto is_padded = [&](const std::string& mesh) {
            return !std::ranges::equal(as_held(model, order.trip, order.layout(mesh)).tensors, model.tensors, {},
                                       &Tensor::shape, &Tensor::shape);
        };
        if (order.trip.pads_vocabulary && !is_padded(order.trip.save_as) && !is_padded(order.trip.load_as)) {
            return "neither layout pads a vocabulary of this model";
        }
        try {
            std::ignore = count_uncovered(order, model);
        } catch (const Error& error) {
            // The built-in suite was not written for this model.
            if (request_.suite == built_in_suite) return error.what();
            throw error.within(describe(order.trip));
        }
        require_space(order.trip, model);
        return "";
    }

    void require_space(const RoundTrip& trip, const Checkpoint& model) const {
        std::int64_t bytes = 0;
        for (const Tensor& tensor : model.tensors) bytes += tensor.byte_count();
        const int copies = trip.saves_again || trip.stager == "cached" ? 2 : 1;
        const std::int64_t free = free_space_at(scratch_parent() / "shardwright-scratch");
        if (bytes <= free / copies) return;
        throw Error(ErrorKind::usage, "a round trip saves {}{}, and {} has {} free. Choose another --scratch.",
                    format_bytes(bytes), copies > 1 ? " twice" : "", scratch_parent().string(), format_bytes(free));
    }

    void run_trip(TripOrder order, Check& check) {
        const ScratchFolder scratch(scratch_parent(), "shardwright-scratch-");
        order.folder = scratch.path();
        const Checkpoint model = model_for(order);
        TripRecord record{.uncovered = count_uncovered(order, model)};
        record.faults = state_bound_elsewhere(model, order.trip);
        if (!record.has_faults()) record.saved = launch(save_task, order, order.trip.save_as, record);
        if (!record.has_faults()) {
            order.groups = record.saved.front().groups;
            record.loaded = launch(load_task, order, order.trip.load_as, record);
        }
        if (order.trip.saves_again && !record.has_faults()) compare_saves(order, record);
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
                                                     request_.launch, progress_, [&](RankEvent event) {
                                                         event.seconds += offset;
                                                         hear(event);
                                                     });
        while (!open_phases_.empty()) {
            const auto [rank, position] = *open_phases_.begin();
            hear({RankEvent::Kind::phase_ended, rank, report_.phases[position].name, now()});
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
        add_word(report_.transport, results.front().is_on_gpu ? "nccl" : "mpi");
        return results;
    }

    void hear(const RankEvent& event) {
        if (event.kind == RankEvent::Kind::phase_began) {
            open_phases_[event.rank] = report_.phases.size();
            report_.phases.push_back({event.rank, event.text, event.seconds, event.seconds});
        } else if (event.kind == RankEvent::Kind::phase_ended) {
            report_.phases[open_phases_.at(event.rank)].ended = event.seconds;
            open_phases_.erase(event.rank);
        }
        if (on_event_) on_event_(event);
    }

    void compare_saves(const TripOrder& order, TripRecord& record) const {
        const Diff found = diff(Engine(order.engine, progress_), open_together(order.groups),
                                open_together(record.loaded.front().groups));
        const auto add = [&](const std::string& name, std::string_view fault) {
            record.faults.push_back({fmt::format("'{}' {}", name, fault), name});
        };
        for (const Comparison& one : found.mismatches) add(one.name, "differs between the two saves");
        for (const Comparison& one : found.undecided) add(one.name, "cannot be read: " + one.unreadable);
        for (const std::string& name : found.only_left) add(name, "is in the first save only");
        for (const std::string& name : found.only_right) add(name, "is in the second save only");
        for (const Renamed& one : found.renamed) add(one.left, "has another name in the second save");
        for (const Damage& damage : found.damage) record.faults.push_back({damage.message});
    }

    [[nodiscard]] double now() const {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

    const RoundTripRequest& request_;
    TripSuite suite_;
    Progress& progress_;
    const RankListener& on_event_;
    TripOrder common_;
    std::optional<Checkpoint> source_;
    std::chrono::steady_clock::time_point start_;
    std::map<int, std::size_t> open_phases_;  ///< By rank, the position in the report.
    std::string last_hardware_;               ///< A suite tells it only when it changes.
    RoundTripReport report_;
};

}  // namespace

void require_valid(const RoundTripRequest& request) {
    std::ignore = suite_of(request);
    for (const std::string& size : {request.synthetic, request.rank_memory}) {
        if (!size.empty()) std::ignore = parse_bytes(size);
    }
    std::ignore = TripOrder{.trip = {}, .rules = request.rules}.layout("tp=1");
    if (std::error_code ignored; !request.scratch.empty() && !fs::is_directory(request.scratch, ignored)) {
        throw Error(ErrorKind::not_found, "--scratch {} is not a folder", request.scratch.string());
    }
    // Whether there is a GPU is for the ranks to say, since they may be on other machines.
    const std::string device = lower_case(request.device);
    if (device != "cuda" && !(device.starts_with("cuda:") && parse_integer(device.substr(5)))) {
        std::ignore = device_named(device);
    }
    require_valid(request.launch);
}

RoundTripReport run_round_trips(const InputRequest& source, const RoundTripRequest& request,
                                const EngineOptions& engine, Progress& progress, const CheckListener& on_check,
                                const RankListener& on_event) {
    require_valid(request);
    return Runner(source, request, engine, progress, on_event).run(on_check);
}

std::string round_trip_arguments(const RoundTripRequest& request) {
    std::string line;
    const auto option = [&](std::string_view name, const std::string& value) {
        if (!value.empty()) line += fmt::format(" {} {}", name, shell_quote(value));
    };
    option("--synthetic", request.synthetic);
    option("--save-as", request.trip.save_as);
    option("--load-as", request.trip.load_as);
    option("--to", request.trip.format);
    if (request.trip.is_async) line += " --async";
    if (request.trip.is_fully_parallel) line += " --fully-parallel";
    option("--suite", request.suite);
    option("--rules", request.rules.string());
    option("--scratch", request.scratch.string());
    option("--rank-memory", request.rank_memory);
    if (request.device != "auto") option("--device", request.device);
    return line + launch_arguments(request.launch);
}

}  // namespace shardwright::operations
