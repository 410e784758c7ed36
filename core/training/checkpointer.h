#pragma once

#include "core/ranks/communicator.h"
#include "core/training/options.h"
#include "core/training/state.h"

namespace shardwright::training {

struct Backend;
namespace detail {
class SaveJob;
class SaveQueue;
}  // namespace detail

/// The future of an asynchronous save. Both calls are collective, and finalise earlier saves first.
class PendingSave {
public:
    /// Whether the checkpoint is in place. It never waits for a disk. Throws if the save failed.
    [[nodiscard]] bool poll();
    SaveReport wait();

private:
    friend class BasicCheckpointer;
    PendingSave(std::weak_ptr<detail::SaveQueue> queue, std::shared_ptr<detail::SaveJob> job);

    std::weak_ptr<detail::SaveQueue> queue_;
    std::shared_ptr<detail::SaveJob> job_;
};

/// Saves and loads the state of a job's ranks. Programs use it as `Checkpointer`, of converters/training.h.
///
/// Every call is collective: all ranks make it, in the same order, each from one thread. A failure on one rank is the
/// same Error on all, after which the Checkpointer can still be used. A failed save leaves nothing at its path.
class BasicCheckpointer {
public:
    /// `backend` and `ranks` must outlive it.
    BasicCheckpointer(const Backend& backend, Communicator& ranks, CheckpointerOptions options);
    BasicCheckpointer(const BasicCheckpointer&) = delete;
    BasicCheckpointer& operator=(const BasicCheckpointer&) = delete;
    /// Closes, and can only log a failure. While an exception passes, it abandons unfinished saves instead.
    ~BasicCheckpointer();

    /// Writes straight from the state's memory, and returns when the checkpoint is in place and on the disk.
    SaveReport save(const State& state, const std::filesystem::path& path, const SaveOptions& options = {});

    /// Returns once the snapshot is taken, and the state may change. The checkpoint appears when a later `poll` or
    /// `wait` finalises it. Until then there is a file "<path>-unfinished", or "<path>.new-unfinished" if it replaces
    /// an older checkpoint.
    PendingSave async_save(const State& state, const std::filesystem::path& path, const SaveOptions& options = {});

    /// Moves saves on, in the order in which they began, as far as it can without waiting for a disk. Call it once a
    /// step. True if none is left. A failed save is thrown once, by whichever call comes upon it.
    bool poll();
    /// Finalises all saves.
    void wait();
    /// Waits, and closes the stager.
    void close();

    /// Fills the tensors of `state` and replaces its values, from a checkpoint of any format and layout, or from the
    /// latest step of a run. It first waits for this Checkpointer's saves. Names, dtypes and shapes are checked before
    /// anything changes; after a failure to read, such as a wrong checksum, the tensors hold a mixture.
    LoadReport load(State& state, const std::filesystem::path& path, const LoadOptions& options = {});

    /// All of a checkpoint as whole tensors in new host memory, and values, each under its dotted name. This one call
    /// is not collective. `allow` is that of LoadOptions.
    [[nodiscard]] State load_plain(const std::filesystem::path& path, const std::vector<std::string>& allow = {}) const;

private:
    const Backend& backend_;
    Communicator& ranks_;
    CheckpointerOptions options_;
    std::shared_ptr<detail::SaveQueue> queue_;
    int exceptions_at_start_;
};

}  // namespace shardwright::training
