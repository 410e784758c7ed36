#include "core/training/checkpointer.h"

#include "core/training/detail/loading.h"
#include "core/training/detail/save_queue.h"

namespace shardwright::training {
namespace {

CheckpointerOptions completed(CheckpointerOptions options, int rank) {
    if (options.max_pending_saves < 1) throw Error(ErrorKind::usage, "max_pending_saves must be at least 1");
    if (!options.stager) options.stager = std::make_shared<BlockingStager>();
    options.log = detail::log_of_rank(std::move(options.log), rank);
    return options;
}

}  // namespace

PendingSave::PendingSave(std::weak_ptr<detail::SaveQueue> queue, std::shared_ptr<detail::SaveJob> job)
    : queue_(std::move(queue)), job_(std::move(job)) {}

bool PendingSave::poll() {
    if (const auto queue = queue_.lock(); queue && !queue->finalise(detail::Patience::poll, job_.get())) return false;
    std::ignore = job_->report();
    return true;
}

SaveReport PendingSave::wait() {
    if (const auto queue = queue_.lock()) queue->finalise(detail::Patience::wait, job_.get());
    return job_->report();
}

BasicCheckpointer::BasicCheckpointer(const Backend& backend, Communicator& ranks, CheckpointerOptions options)
    : backend_(backend),
      ranks_(ranks),
      options_(completed(std::move(options), ranks.rank())),
      queue_(std::make_shared<detail::SaveQueue>(detail::Context{backend_, ranks_, options_})),
      exceptions_at_start_(std::uncaught_exceptions()) {}

BasicCheckpointer::~BasicCheckpointer() {
    // The other ranks may know nothing of an exception on this one, so no collective call is safe then.
    if (std::uncaught_exceptions() > exceptions_at_start_) return;
    for (bool is_closed = false; !is_closed;) {
        try {
            is_closed = queue_->is_empty();
            is_closed ? options_.stager->close() : wait();
        } catch (const std::exception& failure) {
            options_.log(failure.what());
        }
    }
}

SaveReport BasicCheckpointer::save(const State& state, const std::filesystem::path& path, const SaveOptions& options) {
    wait();
    return PendingSave(queue_, queue_->begin(state, path, options, nullptr)).wait();
}

PendingSave BasicCheckpointer::async_save(const State& state, const std::filesystem::path& path,
                                          const SaveOptions& options) {
    return {queue_, queue_->begin(state, path, options, options_.stager.get())};
}

bool BasicCheckpointer::poll() {
    return queue_->finalise(detail::Patience::poll);
}

void BasicCheckpointer::wait() {
    queue_->finalise(detail::Patience::wait);
}

void BasicCheckpointer::close() {
    wait();
    options_.stager->close();
}

LoadReport BasicCheckpointer::load(State& state, const std::filesystem::path& path, const LoadOptions& options) {
    wait();
    return detail::load_state({backend_, ranks_, options_}, state, path, options);
}

State BasicCheckpointer::load_plain(const std::filesystem::path& path, const std::vector<std::string>& allow) const {
    return detail::load_plain({backend_, single_process(), options_}, path, allow);
}

}  // namespace shardwright::training
