#include "core/training/detail/save_job.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/training/collective.h"
#include "core/training/detail/live_checkpoint.h"
#include "core/training/detail/stored_values.h"
#include "core/write/staged_files.h"

namespace shardwright::training::detail {
namespace {

/// `convert` reports what a format cannot hold. A trainer would find out only when it resumes, so here it is an error.
void refuse_losses(const std::vector<Omission>& omissions, const std::vector<Item>& items, std::string_view format) {
    if (omissions.empty()) return;
    const StoredValues values(items);
    for (const auto& [reason, names, kind] : omissions) {
        const auto is_empty_container = [&](const std::string& name) {
            const Value value = values.find(name);
            return value.has_members() && value.plain().size() == 0;
        };
        if (std::ranges::all_of(names, is_empty_container)) continue;
        throw Error(ErrorKind::unsupported, "{} would lose {}: {}. Choose another format, or leave that out.", format,
                    quote_some(names), reason);
    }
}

/// What no rank holds, such as padding that a format adds, falls to rank 0.
std::vector<TensorPart> parts_of(const Checkpoint& checkpoint, int rank) {
    std::vector<TensorPart> parts;
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        for (const Shard& shard : checkpoint.tensors[i].source->shards()) {
            if (std::max(shard.rank, 0) == rank) parts.push_back({i, shard.box});
        }
    }
    return parts;
}

}  // namespace

/// The part of a save that runs on the other thread.
class SaveJob::Work {
public:
    Work(Input input, int rank, const EngineOptions& engine)
        : input_(std::move(input)), rank_(rank), engine_options_(engine) {}

    std::string write() {
        const std::shared_ptr<void> owner = std::move(input_.memory_owner);
        const auto memory = std::make_shared<const std::vector<Memory>>(std::move(input_.memory));
        const Destination& destination = input_.destination;
        planned_ = std::make_unique<PlannedWrite>(
            live_checkpoint(*input_.index, input_.items, rank_, memory), *destination.format,
            destination.is_one_file ? destination.path : destination.path / "", ConversionOptions());
        refuse_harms(planned_->plan().notices, input_.allow);
        refuse_losses(planned_->plan().omissions, input_.items, destination.format->name);
        files_ = std::make_unique<StagedFiles>(*planned_, input_.staged_path, StagedFiles::Role::rank);
        return files_->write_share(Engine(engine_options_, progress), parts_of(planned_->source(), rank_));
    }

    std::string finish(const std::vector<std::string>& receipts) {
        if (rank_ != 0) return "";
        files_->finish_shares(Engine(engine_options_, progress), receipts);
        progress.throw_if_cancelled();
        input_.reservation->commit();
        input_.reservation.reset();
        try {
            if (input_.on_commit) input_.on_commit(input_.destination.path);
        } catch (const std::exception& failure) {
            warnings.push_back(fmt::format("{} is saved, but: {}", input_.destination.path.string(), failure.what()));
        }
        return "";
    }

    [[nodiscard]] const Diagnostics& notices() const { return planned_->plan().notices; }

    Progress progress;
    std::vector<std::string> warnings;

private:
    Input input_;
    int rank_;
    EngineOptions engine_options_;
    std::unique_ptr<PlannedWrite> planned_;
    std::unique_ptr<StagedFiles> files_;
};

SaveJob::SaveJob(const Context& context, Input input)
    : context_(context), report_{input.destination.path, 0, input.reuses_plan} {
    for (const Memory& block : input.memory) report_.bytes_written += block.size;
    work_ = std::make_unique<Work>(std::move(input), context.ranks.rank(), context.options.engine);
    // With both policies, a rank that cannot start a thread does the work when it is waited for.
    running_ = std::async(std::launch::async | std::launch::deferred, &Work::write, work_.get());
}

SaveJob::~SaveJob() {
    abandon();
}

void SaveJob::abandon() {
    if (is_over()) return;
    work_->progress.cancel();
    running_ = {};  // Waits for the thread.
    work_.reset();
}

bool SaveJob::is_ready_everywhere() {
    const auto answers = gather_results(context_.ranks, "polling a save", [&] {
        return running_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout ? "" : "ready";
    });
    return std::ranges::none_of(answers, &std::string::empty);
}

bool SaveJob::advance(Patience patience) try {
    while (!is_over()) {
        if (patience == Patience::poll && !is_ready_everywhere()) return false;
        std::vector<std::string> results = gather_results(context_.ranks, "finalising a save", [&] {
            return in_context(report_.path.string(), [&] { return running_.get(); });
        });
        if (is_finishing_) {
            for (const std::string& warning : work_->warnings) context_.options.log(warning);
            report_.notices = work_->notices();
            is_committed_ = true;
            work_.reset();
        } else {
            is_finishing_ = true;
            running_ =
                std::async(std::launch::async | std::launch::deferred, &Work::finish, work_.get(), std::move(results));
        }
    }
    return true;
} catch (...) {
    failure_ = std::current_exception();
    abandon();
    throw;
}

const SaveReport& SaveJob::report() const {
    if (failure_) std::rethrow_exception(failure_);
    if (!is_committed_) throw Error(ErrorKind::cancelled, "the save to {} was abandoned", report_.path.string());
    return report_;
}

}  // namespace shardwright::training::detail
