#pragma once

#include <functional>
#include <span>
#include <vector>

#include "gpu/buffer_pool.h"
#include "gpu/kernels/kernels.h"
#include "gpu/runtime.h"

namespace shardwright::gpu {

/// Where an address lies.
struct Place {
    static constexpr int host = -1;

    int gpu = host;
    /// Whether it is host memory that kernels can reach.
    bool is_pinned = false;
};

/// A GPU must be current.
[[nodiscard]] Place place_of(const void* address);

/// A stream and a fixed stretch of a GPU's memory, which take one chunk through upload, kernel and download.
/// Its members only queue work, and need its GPU to be current. All memory that they are given must stay as it is until
/// `finish` or `abandon` has returned.
class Slot {
public:
    /// There is room for this many chunks, and for tables and results of a few kilobytes.
    static constexpr std::int64_t chunks = 4;

    Slot(int gpu, std::int64_t chunk_bytes, const BufferPool& pinned);

    /// Uninitialised memory of the GPU, aligned to a vector, until the next `finish`.
    template <typename T = std::byte>
    [[nodiscard]] T* take(std::int64_t count) {
        return reinterpret_cast<T*>(take_bytes(count * size_of<T>));
    }

    template <typename T>
    [[nodiscard]] T* take_zeroed(std::int64_t count) {
        T* memory = take<T>(count);
        check(cudaMemsetAsync(memory, 0, count * sizeof(T), busy_stream()), "cudaMemsetAsync");
        return memory;
    }

    /// Pinned memory, until the next `finish`.
    [[nodiscard]] std::byte* take_pinned(std::int64_t bytes);

    [[nodiscard]] std::int64_t bytes_taken() const { return taken_; }

    /// An aligned array on this GPU that holds what `data` does: `data` itself if it is one, and otherwise a copy.
    template <typename T>
    [[nodiscard]] const T* input(const T* data, std::int64_t count) {
        if (can_use(data)) return data;
        T* copied = take<T>(count);
        copy(copied, data, count * size_of<T>);
        return copied;
    }

    /// Likewise, for a kernel to fill. `deliver` brings its content to `data`.
    template <typename T>
    [[nodiscard]] T* output(T* data, std::int64_t count) {
        if (can_use(data)) return data;
        T* filled = take<T>(count);
        deliveries_.push_back({data, filled, count * size_of<T>});
        return filled;
    }

    [[nodiscard]] bool holds(const void* address) const { return place_of(address).gpu == gpu_; }

    /// Between any two places.
    void copy(void* to, const void* from, std::int64_t bytes);
    /// Strides are in bytes, and at least `row_bytes` if there are several rows.
    void copy_rows(void* to, std::int64_t to_stride, const void* from, std::int64_t from_stride, std::int64_t row_bytes,
                   std::int64_t rows);

    template <typename Kernel>
    void launch(const Kernel& kernel, std::int64_t threads) {
        check(gpu::launch(kernel, std::min(threads, max_threads), busy_stream()), "cudaLaunchKernel");
    }

    /// Downloads an array. `receive` gets it during `finish`, and may queue more.
    template <typename T>
    void read_back(const T* data, std::int64_t count,
                   std::type_identity_t<std::function<void(std::span<const T>)>> receive) {
        auto* copied = reinterpret_cast<T*>(take_pinned(count * size_of<T>));
        copy(copied, data, count * size_of<T>);
        then([copied, count, receive = std::move(receive)] { receive({copied, static_cast<std::size_t>(count)}); });
    }

    /// Runs a kernel over `kernel.count` elements. `receive` gets the merger of all threads' partial results.
    template <typename Kernel>
    void reduce(Kernel kernel, std::function<void(const typename Kernel::Partial&)> receive) {
        using Partial = typename Kernel::Partial;
        const std::int64_t threads = std::min(kernel.count / elements_per_reducer + 1, max_reducers);
        kernel.partials = take<Partial>(threads);
        launch(kernel, threads);
        const std::int64_t folders = std::min(threads, max_folders);
        auto* folded = take<Partial>(folders);
        launch(FoldKernel<Kernel>{kernel.partials, threads, folded}, folders);
        read_back(folded, folders, [receive = std::move(receive)](std::span<const Partial> partials) {
            Partial total;
            for (const Partial& partial : partials) total.merge(partial);
            receive(total);
        });
    }

    /// `work` runs on the host during `finish`, when what is queued by then is done.
    void then(std::function<void()> work) { sequels_.push_back(std::move(work)); }

    /// Queues the downloads of the outputs.
    void deliver();
    /// Waits until all is done, and makes the memory free for the next chunk.
    void finish();
    /// After a failure: waits until the GPU touches nothing any more, and forgets the rest.
    void abandon() noexcept;

private:
    template <typename T>
    static constexpr auto size_of = static_cast<std::int64_t>(sizeof(T));
    static constexpr std::int64_t max_threads = std::int64_t{1} << 30;
    /// With fewer, the partial results would outgrow the room beside the chunks.
    static constexpr std::int64_t elements_per_reducer = 64;
    /// Enough to read several times as fast as the host can supply.
    static constexpr std::int64_t max_reducers = 16384;
    static constexpr std::int64_t max_folders = 256;

    struct Delivery {
        void* to;
        const void* from;
        std::int64_t bytes;
    };

    [[nodiscard]] std::byte* take_bytes(std::int64_t bytes);
    [[nodiscard]] bool can_use(const void* address) const;
    [[nodiscard]] cudaStream_t busy_stream();
    void reset();

    int gpu_;
    std::int64_t capacity_;
    const BufferPool& pinned_;
    Stream stream_;
    Device::Buffer memory_;  ///< Allocated when it is first needed, as plain copies need none.
    std::int64_t taken_ = 0;
    bool is_busy_ = false;
    std::vector<Device::Buffer> held_;
    std::vector<Delivery> deliveries_;
    std::vector<std::function<void()>> sequels_;
};

}  // namespace shardwright::gpu
