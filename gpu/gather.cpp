#include "gpu/gather.h"

#include <algorithm>

#include "core/tensor/cast.h"
#include "gpu/piece_table.h"
#include "gpu/pipeline.h"

namespace shardwright::gpu {
namespace {

/// How a kernel gets at one side of a piece.
enum class Route : std::uint8_t {
    in_place,  ///< It is on the GPU, or pinned and so full of gaps that it is best touched across the bus.
    copied,    ///< The stretch that holds it is transferred.
    packed,    ///< It is pageable and has gaps, so the host packs or unpacks it.
};

struct Places {
    Place from;
    Place to;
};

/// Streams pieces through one GPU, as many in a launch as fill a chunk.
class Gatherer {
public:
    Gatherer(Gpus& gpus, int gpu) : gpu_(gpu), chunk_bytes_(gpus.chunk_bytes()), pipeline_(gpus, gpu) {}

    /// A resident target must be on this GPU.
    void add(Gather piece, const Places& places) {
        piece.copy = piece.copy.merged();
        const auto& [width, shape, from_strides, to_strides] = piece.copy;
        const std::int64_t count = volume(shape);
        const bool is_here = places.from.gpu == gpu_ && places.to.gpu == gpu_;
        if (!is_here && !piece.cast && is_c_order(shape, from_strides) && is_c_order(shape, to_strides)) {
            slot().copy(piece.to, piece.from, count * width);
            return;
        }
        const Route from = route_from(piece.copy, places.from);
        const Route to = route_to(piece.copy, places.to);
        const std::int64_t read = from == Route::copied ? span_of(shape, from_strides) : count;
        const bool is_source_too_long = from != Route::in_place && read * width > chunk_bytes_;
        const bool is_target_too_long = to != Route::in_place && count * piece.to_width() > chunk_bytes_;
        if (is_source_too_long || is_target_too_long || !PieceTable::can_describe(piece)) {
            // Cut across its slowest axis, a transposed source stays in one stretch.
            const auto slowest = std::ranges::max_element(from_strides) - from_strides.begin();
            split(piece, from == Route::copied && is_source_too_long ? slowest : 0, places);
            return;
        }
        bring_in(piece, from);
        take_out(piece, to);
        (piece.cast ? casts_ : copies_).add(piece);
        if (slot().bytes_taken() + copies_.bytes() + casts_.bytes() >= chunk_bytes_) launch();
    }

    std::int64_t finish() {
        launch();
        pipeline_.finish();
        return overflows_;
    }

private:
    [[nodiscard]] Route route_from(const StridedCopy& copy, Place place) const {
        if (place.gpu == gpu_) return Route::in_place;
        if (place.gpu != Place::host || span_of(copy.shape, copy.from_strides) <= 2 * volume(copy.shape)) {
            return Route::copied;
        }
        return place.is_pinned ? Route::in_place : Route::packed;
    }

    [[nodiscard]] Route route_to(const StridedCopy& copy, Place place) const {
        if (place.gpu == gpu_) return Route::in_place;
        if (is_c_order(copy.shape, copy.to_strides)) return Route::copied;
        return place.is_pinned ? Route::in_place : Route::packed;
    }

    /// Near the middle, and where it can at an index that keeps the second part as aligned as the first.
    void split(const Gather& piece, std::size_t axis, const Places& places) {
        const std::int64_t extent = piece.copy.shape[axis];
        const std::int64_t half = extent / 2 - (extent / 2 > vector_bytes ? extent / 2 % vector_bytes : 0);
        add(piece.slice(axis, 0, half), places);
        add(piece.slice(axis, half, extent - half), places);
    }

    void bring_in(Gather& piece, Route route) {
        if (route == Route::in_place) return;
        StridedCopy& copy = piece.copy;
        if (route == Route::packed) {
            std::byte* packed = slot().take_pinned(volume(copy.shape) * copy.width);
            cpu_device().gather({copy.width, copy.shape, copy.from_strides, c_strides(copy.shape)}, piece.from, packed);
            piece.from = packed;
            copy.from_strides = c_strides(copy.shape);
        }
        piece.from = slot().input(piece.from, span_of(copy.shape, copy.from_strides) * copy.width);
    }

    void take_out(Gather& piece, Route route) {
        if (route == Route::in_place) return;
        StridedCopy& copy = piece.copy;
        const std::int64_t bytes = volume(copy.shape) * piece.to_width();
        if (route == Route::packed) {
            std::byte* packed = slot().take_pinned(bytes);
            const StridedCopy unpacking{piece.to_width(), copy.shape, c_strides(copy.shape), copy.to_strides};
            slot().then([unpacking, packed, to = piece.to] { cpu_device().gather(unpacking, packed, to); });
            piece.to = packed;
            copy.to_strides = unpacking.from_strides;
        }
        piece.to = slot().output(piece.to, bytes);
    }

    void launch() {
        if (copies_.bytes() > 0) {
            const Batch batch = copies_.upload(slot());
            slot().launch(CopyKernel{batch}, batch.tasks * warp_size);
        }
        if (casts_.bytes() > 0) {
            const CastKernel kernel{casts_.upload(slot()), slot().take_zeroed<unsigned long long>(1)};
            slot().launch(kernel, kernel.batch.tasks * warp_size);
            slot().read_back(kernel.overflows, 1,
                             [this](auto found) { overflows_ += static_cast<std::int64_t>(found[0]); });
        }
        slot_ = nullptr;
    }

    Slot& slot() {
        if (slot_ == nullptr) slot_ = &pipeline_.next();
        return *slot_;
    }

    int gpu_;
    std::int64_t chunk_bytes_;
    Pipeline pipeline_;
    Slot* slot_ = nullptr;
    PieceTable copies_;
    PieceTable casts_;
    std::int64_t overflows_ = 0;
};

struct Located {
    const Gather* piece;
    Places places;
};

/// Each piece goes to the GPU that holds its target, or else its source.
std::map<int, std::vector<Located>> by_gpu(Gpus& gpus, std::span<const Gather> pieces) {
    const OnGpu current(gpus.ordinals().front());
    std::map<int, std::vector<Located>> shares;
    for (const Gather& piece : pieces) {
        if (volume(piece.copy.shape) == 0) continue;
        if (piece.cast && piece.cast->from != piece.cast->to) require_cast(piece.cast->from, piece.cast->to);
        const Places places{gpus.locate(piece.from), gpus.locate(piece.to)};
        shares[places.to.gpu != Place::host ? places.to.gpu : places.from.gpu].push_back({&piece, places});
    }
    return shares;
}

}  // namespace

void require_cast(DType from, DType to) {
    if (kind_of(from) != NumberKind::floating) {
        throw Error(ErrorKind::unsupported, "cannot cast from {}", name_of(from));
    }
    if (!is_cast_target(to)) throw Error(ErrorKind::unsupported, "cannot cast to {}", name_of(to));
}

std::int64_t gather_on(Gpus& gpus, std::span<const Gather> pieces) {
    std::int64_t overflows = 0;
    for (const auto& [gpu, share] : by_gpu(gpus, pieces)) {
        Gatherer gatherer(gpus, gpu == Place::host ? gpus.next() : gpu);
        for (const auto& [given, places] : share) {
            Gather piece = *given;
            if (piece.cast && piece.cast->from == piece.cast->to) piece.cast.reset();
            gatherer.add(std::move(piece), places);
        }
        overflows += gatherer.finish();
    }
    return overflows;
}

}  // namespace shardwright::gpu
