#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/ranks/memory.h"

namespace shardwright::training {

namespace detail {
struct SnapshotBuffer;
}

/// Copies in host memory. A save holds them until they are written, and then lets go of `owner`, on another thread.
struct Snapshot {
    /// One for each source, in order.
    std::vector<std::byte*> copies;
    std::shared_ptr<void> owner;
};

/// Takes the snapshot that an asynchronous save writes while training goes on.
class Stager {
public:
    virtual ~Stager() = default;

    /// Copies `sources`, which are what this rank writes, or only starts to.
    [[nodiscard]] virtual Snapshot stage(std::span<const Memory> sources) = 0;

    /// Returns when the copies that `stage` started are complete.
    virtual void synchronize() {}

    /// Whether `async_save` must call `synchronize` before it returns. If not, `stage` leaves nothing running.
    [[nodiscard]] virtual bool should_synchronize_after_execute() const { return true; }

    /// Gives back what it keeps between saves. Called when the Checkpointer is closed.
    virtual void close() {}
};

/// Copies everything before `stage` returns, into a buffer that the sources' Device allocates.
class BlockingStager final : public Stager {
public:
    struct Options {
        /// Keep the buffer, which spares every later save the allocation and the page faults. It keeps its address
        /// unless the state grows, and `stage` waits until the Snapshot before has been let go.
        bool cache = false;
        /// For the copy. 0 for one on each core.
        int threads = 0;
    };

    BlockingStager() : BlockingStager(Options{}) {}
    explicit BlockingStager(const Options& options) : options_(options) {}

    [[nodiscard]] Snapshot stage(std::span<const Memory> sources) override;
    [[nodiscard]] bool should_synchronize_after_execute() const override { return false; }
    void close() override { cached_.reset(); }

private:
    Options options_;
    std::shared_ptr<detail::SnapshotBuffer> cached_;
};

}  // namespace shardwright::training
