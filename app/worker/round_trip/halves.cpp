#include "app/worker/round_trip/halves.h"

#include <algorithm>
#include <numeric>

#include "app/launch/rank_message.h"
#include "app/launch/round_trip/suite.h"
#include "app/worker/round_trip/plain_values.h"
#include "app/worker/round_trip/rank_shards.h"
#include "app/worker/round_trip/saved_files.h"
#include "app/worker/round_trip/trial_stager.h"
#include "converters/training.h"
#include "core/training/collective.h"

namespace shardwright::worker {
namespace {

namespace fs = std::filesystem;
using launch::SavedGroup;
using launch::TripOrder;
using launch::TripResult;

constexpr std::uint64_t own_seed = 1;
constexpr std::uint64_t other_seed = 2;

/// One rank's work in one launch. Whatever fails, fails on all ranks alike, so they stay in step.
class Half {
public:
    Half(const TripOrder& order, const RankContext& context, const RankDevices& devices, TripResult& result)
        : order_(order),
          context_(context),
          devices_(devices),
          result_(result),
          engine_(order.engine, context.progress) {}

    /// Returns the groups to go through, for each of `whole`, or for all tensors if that is empty.
    std::vector<std::vector<Group>> plan(const std::string& mesh, const std::vector<SavedGroup>& whole) {
        step("prepare", [&] {
            model_ = order_.open_model();
            share_ = std::make_unique<RankShare>(order_, model_, mesh, ranks().rank());
            values_ = std::make_unique<PlainValues>(order_, model_);
        });
        result_.values = values_->size();
        const bool is_staged = order_.trip.is_async && (whole.empty() || order_.trip.saves_again);
        const std::int64_t room = order_.rank_memory > 0 ? order_.rank_memory : devices_.room_for_state(is_staged);
        std::vector<std::vector<Group>> groups;
        groups.reserve(whole.size());
        for (const SavedGroup& saved : whole) groups.push_back(share_->divide(saved.tensors, room, ranks()));
        if (!whole.empty()) return groups;
        Group all(model_.tensors.size());
        std::iota(all.begin(), all.end(), 0);
        return {share_->divide(all, room, ranks())};
    }

    void prepare_and_save(const Group& group, bool has_values) {
        context_.enter_phase("prepare");
        const RankShards holding(*share_, group, devices_);
        step("prepare", [&] { holding.copy_from(ReferenceState(model_, engine_, own_seed)); });
        values_->restore();
        result_.seconds += save(holding, group, has_values, "saved");
    }

    void load_and_compare(const Group& group, bool has_values, const fs::path& path) {
        context_.enter_phase("prepare");
        const RankShards holding(*share_, group, devices_);
        training::State state = state_of(holding, has_values);
        training::CheckpointerOptions options = library_options();
        // A wrong checksum does not end the load, so that the comparison can say which elements are wrong.
        std::vector<Error> faults;
        options.engine.on_wrong_checksum = [&](const std::string& tensor, const Error& cause) {
            faults.push_back(cause.within_entry(tensor));
        };
        result_.seconds += timed("read", "Loading", [&] {
            training::Checkpointer(ranks(), options)
                .load(state, path, {.fully_parallel = order_.trip.is_fully_parallel});
        });

        step("compare", [&] {
            const std::uint64_t seed = order_.trip.expects_other_seed ? other_seed : own_seed;
            std::vector<Finding> differences = holding.differences_from(ReferenceState(model_, engine_, seed));
            if (!differences.empty() || !faults.empty()) {
                const SavedFiles files(path, order_.top_key());
                for (Finding& finding : differences) files.locate(finding);
                for (const Error& fault : faults) result_.faults.push_back(files.finding_of(fault));
            }
            std::ranges::move(differences, std::back_inserter(result_.differences));

            if (has_values) std::ranges::move(values_->differences(ranks().rank()), std::back_inserter(result_.faults));
        });
        if (order_.trip.saves_again) std::ignore = save(holding, group, has_values, "saved-again");
    }

    [[nodiscard]] const Checkpoint& model() const { return model_; }

private:
    [[nodiscard]] training::Communicator& ranks() const { return devices_.ranks(); }

    void step(std::string_view phase, const std::function<void()>& work) const {
        context_.enter_phase(phase);
        training::run_together(ranks(), phase, work);
    }

    double timed(std::string_view phase, const std::string& stage, const std::function<void()>& work) const {
        context_.enter_phase(phase);
        context_.progress.begin(stage);
        const auto start = std::chrono::steady_clock::now();
        work();
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }

    [[nodiscard]] training::CheckpointerOptions library_options() const {
        return {.engine = order_.engine, .log = [](const std::string& text) { fmt::print("{}\n", text); }};
    }

    [[nodiscard]] training::State state_of(const RankShards& holding, bool has_values) const {
        return has_values ? values_->beside(holding.state()) : holding.state();
    }

    /// Returns the seconds that the library took. After an asynchronous save the state is spoilt.
    double save(const RankShards& holding, const Group& group, bool has_values, std::string_view name) {
        const api::RoundTrip& trip = order_.trip;
        const bool is_default = trip.format == api::default_format;
        const fs::path bare = order_.folder / fmt::format("{}-{}", name, result_.groups.size());
        const fs::path suffixed = bare.string() + ".ckpt";
        // With no format, the library must add the suffix for a file, and take it off for a folder.
        const fs::path& asked = is_default && !holding.is_whole() ? suffixed : bare;
        const training::SaveOptions how{.format = launch::format_of(trip),
                                        .fully_parallel = trip.is_fully_parallel,
                                        .overwrite = trip.stager == "cached"};
        const training::State state = state_of(holding, has_values);

        training::CheckpointerOptions options = library_options();
        const auto stager =
            std::make_shared<TrialStager>(devices_.make_stager(trip.stager == "cached"), trip.stager == "deferred");
        options.stager = stager;
        training::Checkpointer checkpointer(ranks(), options);
        if (trip.stager == "cached") {
            timed("write", "Saving", [&] { checkpointer.async_save(state, asked, how).wait(); });
        }

        fs::path path;
        const double seconds = timed(trip.is_async ? "stage" : "write", "Saving", [&] {
            if (!trip.is_async) {
                path = checkpointer.save(state, asked, how).path;
                return;
            }
            training::PendingSave pending = checkpointer.async_save(state, asked, how);
            holding.scramble();
            values_->forget();
            context_.enter_phase("write");
            path = pending.wait().path;
        });
        step("write", [&] {
            if (trip.stager == "cached" && !stager->has_reused_buffer()) {
                throw Error(ErrorKind::io, "the cached stager took another buffer for its second save");
            }
            if (is_default) require_naming(path, holding.is_whole() ? suffixed : bare, holding.is_whole());
            if (context_.rank_on_host == 0) drop_from_cache(path);
        });
        result_.groups.push_back({path.string(), ranks().rank() == 0 ? group : Group()});
        return seconds;
    }

    static void require_naming(const fs::path& path, const fs::path& wanted, bool is_file) {
        if (path == wanted && fs::is_regular_file(path) == is_file) return;
        throw Error(ErrorKind::io, "the save made {}, and not the {} {}", path.string(), is_file ? "file" : "folder",
                    wanted.string());
    }

    const TripOrder& order_;
    const RankContext& context_;
    const RankDevices& devices_;
    TripResult& result_;
    Engine engine_;
    Checkpoint model_;
    std::unique_ptr<RankShare> share_;
    std::unique_ptr<PlainValues> values_;
};

/// `work` gets the groups that `Half::plan` gives. Until there is a plan, an Error is a refusal, unless a GPU failed.
template <typename Work>
std::string run_half(const TripOrder& order, const std::string& mesh, const RankContext& context, Work work) {
    TripResult result;
    bool has_plan = false;
    try {
        context.enter_phase("prepare");
        const RankDevices devices(order.device, context);
        result.is_on_gpu = devices.is_gpu();
        result.why_not_on_gpu = devices.why_no_gpu();
        Half half(order, context, devices, result);
        const auto groups = half.plan(mesh, order.groups);
        has_plan = true;
        work(half, groups, result);
        result.nccl_bytes = devices.nccl_bytes();
    } catch (const Error& error) {
        result.is_on_gpu = result.is_on_gpu || error.kind() == ErrorKind::device;
        if (has_plan || error.kind() == ErrorKind::device) {
            result.faults.push_back({.message = error.what(), .rank = error.place().rank});
        } else {
            result.refusal = error.what();
        }
    }
    return result.encode();
}

}  // namespace

std::string save_half(const std::string& request, const RankContext& context) {
    const TripOrder order = TripOrder::decode(request, context.ranks_on_host);
    return run_half(order, order.trip.save_as, context, [](Half& half, const auto& plan, TripResult& result) {
        try {
            for (std::size_t i = 0; i < plan.front().size(); ++i) half.prepare_and_save(plan.front()[i], i == 0);
        } catch (const Error& error) {
            result.faults = SavedFiles(half.model()).explain(error);
        }
    });
}

std::string load_half(const std::string& request, const RankContext& context) {
    const TripOrder order = TripOrder::decode(request, context.ranks_on_host);
    return run_half(order, order.trip.load_as, context, [&](Half& half, const auto& plan, TripResult& result) {
        for (std::size_t saved = 0; saved < plan.size(); ++saved) {
            const fs::path path = order.groups[saved].path;
            try {
                for (std::size_t i = 0; i < plan[saved].size(); ++i) {
                    half.load_and_compare(plan[saved][i], saved == 0 && i == 0, path);
                }
            } catch (const Error& error) {
                if (context.ranks.rank() > 0) continue;
                std::ranges::move(SavedFiles(path, order.top_key()).explain(error), std::back_inserter(result.faults));
            }
        }
    });
}

}  // namespace shardwright::worker
