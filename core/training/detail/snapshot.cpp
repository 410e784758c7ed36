#include "core/training/detail/snapshot.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <bit>

#include "core/base/checked.h"
#include "core/base/parallel.h"
#include "core/base/units.h"

namespace shardwright::training::detail {
namespace {

/// Copies start on a page. One that lies just after its source within a page is a fifth slower, as its stores hold up
/// the loads that follow.
constexpr std::int64_t page = 4 * kibibyte;
/// Lets threads share one large tensor.
constexpr std::int64_t piece_bytes = 32 * mebibyte;
/// Less is not worth starting a thread for.
constexpr std::int64_t bytes_per_thread = 8 * mebibyte;

/// memcpy bypasses the cache only for blocks that are larger than most tensors. Through the cache, a state takes half
/// as long again.
void copy_past_the_cache(const Memory& source, std::byte* to) {
    std::int64_t done = 0;
#ifdef __SSE2__
    constexpr std::int64_t width = sizeof(__m128i);
    if (source.is_on_host() && std::bit_cast<std::uintptr_t>(to) % width == 0) {
        const auto* from = reinterpret_cast<const __m128i_u*>(source.data);
        const std::int64_t count = source.size / width;
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < count; ++i) {
            _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i, _mm_loadu_si128(from + i));
        }
        _mm_sfence();
        done = count * width;
    }
#endif
    if (done < source.size) source.part(done, source.size - done).copy_to_host(to + done);
}

}  // namespace

Snapshot make_room(const std::shared_ptr<SnapshotBuffer>& buffer, std::span<const Memory> sources) {
    std::int64_t size = page;
    const Device* allocator = &cpu_device();
    for (const Memory& source : sources) {
        size += round_up(source.size, page);
        if (!source.is_on_host()) allocator = source.device;
    }
    buffer->is_lent.wait(true);
    if (size > buffer->size || (allocator != buffer->allocator && allocator != &cpu_device())) {
        buffer->bytes.reset();
        buffer->size = 0;
        buffer->bytes = allocator->allocate(size);
        buffer->size = size;
        buffer->allocator = allocator;
    }

    buffer->is_lent = true;
    const auto give_back = [held = buffer](void*) mutable {
        held->is_lent = false;
        held->is_lent.notify_all();
        held.reset();
    };
    Snapshot snapshot{{}, {buffer->bytes.get(), give_back}};
    std::byte* next = buffer->bytes.get();
    next += page - std::bit_cast<std::uintptr_t>(next) % page;
    for (const Memory& source : sources) {
        snapshot.copies.push_back(next);
        next += round_up(source.size, page);
    }
    return snapshot;
}

void copy_all(std::span<const Memory> sources, std::span<std::byte* const> copies, int threads) {
    std::int64_t size = 0;
    std::vector<std::pair<Memory, std::byte*>> pieces;
    for (std::size_t i = 0; i < sources.size(); ++i) {
        const Memory& source = sources[i];
        size += source.size;
        for (std::int64_t done = 0; done < source.size; done += piece_bytes) {
            pieces.emplace_back(source.part(done, std::min(piece_bytes, source.size - done)), copies[i] + done);
        }
    }
    const std::int64_t useful =
        std::clamp<std::int64_t>(size / bytes_per_thread, 1, threads > 0 ? threads : available_cores());
    parallel_for(pieces.size(), static_cast<int>(useful),
                 [&](std::size_t i) { copy_past_the_cache(pieces[i].first, pieces[i].second); });
}

}  // namespace shardwright::training::detail
