#pragma once

#include <future>

#include "core/training/detail/destination.h"
#include "core/training/detail/global_index.h"

namespace shardwright::training::detail {

enum class Patience : std::uint8_t { poll, wait };

/// One save, from the moment that its memory is safe to read. All ranks write, and then rank 0 finishes and commits.
/// Both happen on another thread, whereas the ranks talk only within `advance`, on the caller's.
class SaveJob {
public:
    struct Input {
        Destination destination;
        std::shared_ptr<const GlobalIndex> index;
        std::vector<Item> items;
        /// As `memory_to_write` lists it, and what keeps it alive.
        std::vector<Memory> memory = {};
        std::shared_ptr<void> memory_owner = nullptr;
        std::filesystem::path staged_path = {};
        /// On rank 0.
        std::unique_ptr<Reservation> reservation = nullptr;
        std::function<void(const std::filesystem::path&)> on_commit = {};
        std::vector<std::string> allow = {};
        bool reuses_plan = false;
    };

    /// Starts writing.
    SaveJob(const Context& context, Input input);
    SaveJob(const SaveJob&) = delete;
    SaveJob& operator=(const SaveJob&) = delete;
    ~SaveJob();

    /// Collective. True once the checkpoint is in place. If it throws, the save is over too.
    bool advance(Patience patience);
    /// Stops the work and removes what was written. It is not collective.
    void abandon();

    [[nodiscard]] const std::filesystem::path& path() const { return report_.path; }
    [[nodiscard]] bool is_over() const { return work_ == nullptr; }
    /// Of a save that is over. Throws what ended it, if it failed.
    [[nodiscard]] const SaveReport& report() const;

private:
    class Work;

    [[nodiscard]] bool is_ready_everywhere();

    Context context_;
    std::unique_ptr<Work> work_;
    std::future<std::string> running_;
    bool is_finishing_ = false;
    bool is_committed_ = false;
    SaveReport report_;
    std::exception_ptr failure_;
};

}  // namespace shardwright::training::detail
