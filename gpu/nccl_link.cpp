#include "gpu/nccl_link.h"

#include <algorithm>
#include <functional>
#include <thread>
#include <utility>

#include "core/base/error.h"
#include "gpu/nccl_library.h"
#include "gpu/runtime.h"

namespace shardwright::gpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// The communicator is a non-blocking one, since a blocking call that waits for a dead rank could not be ended.
class Link final : public NcclLink {
public:
    Link(int gpu, std::chrono::milliseconds timeout) : gpu_(gpu), timeout_(timeout), stream_(gpu) {}
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link() override { abort(); }

    [[nodiscard]] std::string make_id() const override {
        const OnGpu current(gpu_);
        ncclUniqueId id{};
        check_nccl(nccl_.get_unique_id(&id), "ncclGetUniqueId");
        return {id.internal, sizeof id.internal};
    }

    [[nodiscard]] bool join(const std::string& id, int rank, int ranks) override {
        return abort_unless([&] {
            ncclUniqueId unique{};
            id.copy(unique.internal, sizeof unique.internal);
            ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
            config.blocking = 0;
            check_nccl(nccl_.comm_init_rank_config(&comm_, ranks, unique, rank, &config), "ncclCommInitRankConfig");
            return await([&] { return is_ready("ncclCommInitRankConfig"); });
        });
    }

    [[nodiscard]] bool exchange(std::span<const training::Transfer> transfers) override {
        if (transfers.empty()) return true;
        return abort_unless([&] {
            post_group(transfers);
            // Until the communicator is ready again, the group is not on the stream, which would then look idle.
            return await([&] { return is_ready("a group of ncclSend and ncclRecv") && is_stream_idle(); });
        });
    }

private:
    void check_nccl(ncclResult_t result, std::string_view call) const {
        if (result == ncclSuccess || result == ncclInProgress) return;
        const std::string_view detail = nccl_.get_last_error(comm_);
        throw Error(ErrorKind::device, "{} failed on GPU {}: {}{}{}", call, gpu_, nccl_.get_error_string(result),
                    detail.empty() ? "" : ": ", detail);
    }

    void post_group(std::span<const training::Transfer> transfers) {
        check_nccl(nccl_.group_start(), "ncclGroupStart");
        try {
            for (const auto& [direction, peer, memory] : transfers) {
                const auto bytes = static_cast<std::size_t>(memory.size);
                if (direction == training::Transfer::Direction::send) {
                    check_nccl(nccl_.send(memory.data, bytes, ncclUint8, peer, comm_, stream_.get()), "ncclSend");
                } else {
                    check_nccl(nccl_.recv(memory.data, bytes, ncclUint8, peer, comm_, stream_.get()), "ncclRecv");
                }
            }
        } catch (const Error&) {
            // The group belongs to the thread, and would swallow the trainer's next calls. Its end repeats the error.
            std::ignore = nccl_.group_end();
            throw;
        }
        check_nccl(nccl_.group_end(), "ncclGroupEnd");
    }

    /// Throws if `activity` has failed meanwhile.
    [[nodiscard]] bool is_ready(std::string_view activity) const {
        ncclResult_t state = ncclSuccess;
        check_nccl(nccl_.comm_get_async_error(comm_, &state), "ncclCommGetAsyncError");
        check_nccl(state, activity);
        return state == ncclSuccess;
    }

    [[nodiscard]] bool is_stream_idle() const {
        const cudaError_t status = cudaStreamQuery(stream_.get());
        if (status == cudaErrorNotReady) return false;
        check(status, "cudaStreamQuery");
        return true;
    }

    /// The pauses grow with the wait, so a short one is not made much longer.
    [[nodiscard]] bool await(const std::function<bool()>& is_done) const {
        const Clock::time_point start = Clock::now();
        while (!is_done()) {
            const Clock::duration waited = Clock::now() - start;
            if (waited > timeout_) return false;
            std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 16, 10us, 2ms));
        }
        return true;
    }

    bool abort_unless(const std::function<bool()>& work) try {
        const OnGpu current(gpu_);
        if (work()) return true;
        abort();
        return false;
    } catch (...) {
        abort();
        throw;
    }

    /// It makes NCCL's kernels give up, and waits until they have. A failure here has no remedy, and would hide the one
    /// that led to it.
    void abort() noexcept try {
        if (comm_ == nullptr) return;
        const OnGpu current(gpu_);
        check_nccl(nccl_.comm_abort(std::exchange(comm_, nullptr)), "ncclCommAbort");
        stream_.synchronize();
    } catch (const std::exception&) {
        return;
    }

    const NcclLibrary& nccl_ = nccl_library();
    int gpu_;
    std::chrono::milliseconds timeout_;
    Stream stream_;
    ncclComm_t comm_ = nullptr;
};

}  // namespace

std::unique_ptr<NcclLink> open_nccl_link(int gpu, std::chrono::milliseconds timeout) {
    return std::make_unique<Link>(gpu, timeout);
}

}  // namespace shardwright::gpu
