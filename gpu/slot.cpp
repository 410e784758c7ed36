#include "gpu/slot.h"

#include <bit>
#include <limits>
#include <utility>

#include "core/base/checked.h"
#include "core/base/units.h"

namespace shardwright::gpu {
namespace {

/// Transfers and warps are fastest from such a border.
constexpr std::int64_t alignment = 256;
constexpr std::int64_t room_for_results = 128 * kibibyte;
/// cudaMemcpy2DAsync refuses longer strides.
constexpr std::int64_t max_pitch = std::numeric_limits<std::int32_t>::max();

}  // namespace

Place place_of(const void* address) {
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, address), "cudaPointerGetAttributes");
    if (attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged) return {attributes.device};
    // Memory that a trainer registered may have another address on the GPU.
    return {Place::host, attributes.type == cudaMemoryTypeHost && attributes.devicePointer == address};
}

Slot::Slot(int gpu, std::int64_t chunk_bytes, const BufferPool& pinned)
    : gpu_(gpu), capacity_(chunks * chunk_bytes + room_for_results), pinned_(pinned), stream_(gpu) {}

std::byte* Slot::take_bytes(std::int64_t bytes) {
    if (bytes > capacity_ - taken_) {
        throw Error(ErrorKind::unsupported, "an operand of {} does not fit the GPU's buffers. Use --device cpu.",
                    format_bytes(bytes));
    }
    if (!memory_) memory_ = allocate_on_gpu(gpu_, capacity_);
    return memory_.get() + std::exchange(taken_, round_up(taken_ + bytes, alignment));
}

std::byte* Slot::take_pinned(std::int64_t bytes) {
    return held_.emplace_back(pinned_.take(bytes)).get();
}

bool Slot::can_use(const void* address) const {
    return std::bit_cast<std::uintptr_t>(address) % vector_bytes == 0 && holds(address);
}

cudaStream_t Slot::busy_stream() {
    is_busy_ = true;
    return stream_.get();
}

void Slot::copy(void* to, const void* from, std::int64_t bytes) {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, busy_stream()), "cudaMemcpyAsync");
}

void Slot::copy_rows(void* to, std::int64_t to_stride, const void* from, std::int64_t from_stride,
                     std::int64_t row_bytes, std::int64_t rows) {
    if (rows <= 1 || (to_stride == row_bytes && from_stride == row_bytes)) {
        copy(to, from, rows * row_bytes);
    } else if (std::max(to_stride, from_stride) <= max_pitch) {
        check(cudaMemcpy2DAsync(to, to_stride, from, from_stride, row_bytes, rows, cudaMemcpyDefault, busy_stream()),
              "cudaMemcpy2DAsync");
    } else {
        for (std::int64_t row = 0; row < rows; ++row) {
            copy(static_cast<std::byte*>(to) + row * to_stride, static_cast<const std::byte*>(from) + row * from_stride,
                 row_bytes);
        }
    }
}

void Slot::deliver() {
    for (const auto& [to, from, bytes] : std::exchange(deliveries_, {})) copy(to, from, bytes);
}

void Slot::finish() {
    while (is_busy_ || !sequels_.empty()) {
        if (is_busy_) stream_.synchronize();
        is_busy_ = false;
        for (const auto& sequel : std::exchange(sequels_, {})) sequel();
    }
    reset();
}

void Slot::abandon() noexcept {
    if (std::exchange(is_busy_, false)) cudaStreamSynchronize(stream_.get());
    reset();
}

void Slot::reset() {
    taken_ = 0;
    held_.clear();
    deliveries_.clear();
    sequels_.clear();
}

}  // namespace shardwright::gpu
