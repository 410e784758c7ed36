#include "core/checkpoint/tensor_composer.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "core/base/error.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/tile_program.h"
#include "core/tensor/box_index.h"
#include "core/tensor/coverage.h"

namespace shardwright {
namespace {

using Patch = TensorComposer::Patch;

/// `values`, one for each axis of a patch's source, in the order of the composed tensor's axes.
Dims along_composed(const Patch& patch, const Dims& values, std::int64_t elsewhere) {
    Dims moved;
    moved.reserve(patch.axes.size());
    for (const int axis : patch.axes) moved.push_back(axis == TensorComposer::no_axis ? elsewhere : values[axis]);
    return moved;
}

/// Where `box` of a patch's source comes to lie, if the source's index `corner` comes to lie at `origin`.
Box moved(const Patch& patch, Box box, const Dims& corner, const Dims& origin) {
    for (std::size_t axis = 0; axis < box.axes(); ++axis) box.origin[axis] -= corner[axis];
    Box placed{along_composed(patch, box.origin, 0), along_composed(patch, box.shape, 1)};
    for (std::size_t axis = 0; axis < placed.axes(); ++axis) placed.origin[axis] += origin[axis];
    return placed;
}

/// The box of a patch's source that fills `box` of the composed tensor.
Box source_of(const Patch& patch, const Box& box) {
    Box part = patch.part;
    for (std::size_t axis = 0; axis < box.axes(); ++axis) {
        if (patch.axes[axis] == TensorComposer::no_axis) continue;
        part.origin[patch.axes[axis]] += box.origin[axis] - patch.box.origin[axis];
        part.shape[patch.axes[axis]] = box.shape[axis];
    }
    return part;
}

/// Grows `shard` by `next` if both come from one stored shard and together make a box.
bool absorb(Shard& shard, const Shard& next) {
    if (shard.file != next.file || shard.offset != next.offset || shard.rank != next.rank) return false;
    for (std::size_t axis = 0; axis < shard.box.axes(); ++axis) {
        Box beside = shard.box;
        beside.origin[axis] = shard.box.end(axis);
        beside.shape[axis] = next.box.shape[axis];
        if (beside != next.box) continue;
        shard.box.shape[axis] += next.box.shape[axis];
        return true;
    }
    return false;
}

class ComposedSource final : public TensorSource {
public:
    ComposedSource(DType dtype, const Dims& shape, std::vector<Patch> patches)
        : dtype_(dtype), patches_(std::move(patches)), index_(shape, patches_) {}

    [[nodiscard]] std::span<const Shard> shards() const override {
        std::call_once(has_shards_, [this] { shards_ = moved_shards(&TensorSource::shards); });
        return shards_;
    }

    [[nodiscard]] std::span<const Shard> replicas() const override {
        std::call_once(has_replicas_, [this] { replicas_ = moved_shards(&TensorSource::replicas); });
        return replicas_;
    }

    [[nodiscard]] TileProgram lower(const Box& box) const override {
        TileProgram program{dtype_};
        for (const std::size_t index : index_.candidates(box)) {
            const Patch& patch = patches_[index];
            std::optional<Box> common = intersect(patch.box, box);
            if (!common) continue;
            const Box part = source_of(patch, *common);
            for (std::size_t axis = 0; axis < box.axes(); ++axis) common->origin[axis] -= box.origin[axis];

            TileProgram inner = patch.source->lower(part);
            if (!inner.steps.empty()) {
                program.computed_pieces.push_back({{std::make_shared<const TileProgram>(std::move(inner)), part.shape},
                                                   along_composed(patch, c_strides(part.shape), 0),
                                                   std::move(*common)});
                continue;
            }
            for (Piece& piece : inner.pieces) {
                piece.array.strides = along_composed(patch, piece.array.strides, 0);
                piece.box = moved(patch, std::move(piece.box), Dims(part.axes(), 0), common->origin);
                program.pieces.push_back(std::move(piece));
            }
            for (ComputedPiece& piece : inner.computed_pieces) {
                piece.strides = along_composed(patch, piece.strides, 0);
                piece.box = moved(patch, std::move(piece.box), Dims(part.axes(), 0), common->origin);
                program.computed_pieces.push_back(std::move(piece));
            }
        }
        return program;
    }

    [[nodiscard]] AccessPattern access_pattern() const override {
        if (patches_.empty()) return {};
        const Patch& first = patches_.front();
        AccessPattern pattern = first.source->access_pattern();
        TensorComposer::AxisMap used = first.axes;
        std::erase(used, TensorComposer::no_axis);
        pattern.wants_large_tiles = pattern.wants_large_tiles || !std::ranges::is_sorted(used);
        return pattern;
    }

private:
    [[nodiscard]] std::vector<Shard> moved_shards(std::span<const Shard> (TensorSource::*list)() const) const {
        std::vector<Shard> found;
        for (const Patch& patch : patches_) {
            for (const Shard& stored : (*patch.source.*list)()) {
                std::optional<Box> common = intersect(stored.box, patch.part);
                if (!common) continue;
                found.push_back({moved(patch, std::move(*common), patch.part.origin, patch.box.origin), stored.file,
                                 stored.rank, stored.offset, stored.length});
                if (found.size() > 1 && absorb(found[found.size() - 2], found.back())) found.pop_back();
            }
        }
        return found;
    }

    DType dtype_;
    std::vector<Patch> patches_;
    BoxIndex index_;
    mutable std::once_flag has_shards_;
    mutable std::once_flag has_replicas_;
    mutable std::vector<Shard> shards_;
    mutable std::vector<Shard> replicas_;
};

TensorComposer::AxisMap last_axes_in_line(std::size_t part_axes, std::size_t composed_axes) {
    TensorComposer::AxisMap axes(composed_axes);
    std::iota(axes.begin(), axes.end(), static_cast<int>(part_axes) - static_cast<int>(composed_axes));
    for (int& axis : axes) axis = std::max(axis, TensorComposer::no_axis);
    return axes;
}

/// Builds `composer` as the tensor that takes the place of `original`.
Tensor in_place_of(const Tensor& original, TensorComposer&& composer) {
    Tensor tensor = std::move(composer).finish(original);
    tensor.quantized_with = original.quantized_with;
    tensor.quantized_part = original.quantized_part;
    return tensor;
}

}  // namespace

TensorComposer::TensorComposer(DType dtype, Dims shape) : dtype_(dtype), shape_(std::move(shape)) {
    std::ignore = checked_byte_count(shape_, width_of(dtype));
}

void TensorComposer::place(const Tensor& from, const Box& part, const Dims& origin) {
    place(from, part, origin, last_axes_in_line(part.axes(), origin.size()));
}

void TensorComposer::place(const Tensor& from, const Box& part, const Dims& origin, const AxisMap& axes) {
    const auto is_an_axis = [&](int axis) { return axis >= no_axis && axis < std::ssize(part.shape); };
    Patch patch{from.source, part, axes, {origin, {}}};
    const bool is_well_formed = from.dtype == dtype_ && lies_inside(part, from.shape) && axes.size() == origin.size() &&
                                std::ranges::all_of(axes, is_an_axis);
    if (is_well_formed) patch.box.shape = along_composed(patch, part.shape, 1);
    if (!is_well_formed || !lies_inside(patch.box, shape_) || volume(patch.box.shape) != volume(part.shape)) {
        throw Error(ErrorKind::usage, "'{}' is {} {}, and its part {} does not fit into {} {}", from.name,
                    name_of(from.dtype), format_shape(from.shape), format_box(part), name_of(dtype_),
                    format_shape(shape_));
    }
    if (volume(part.shape) > 0) patches_.push_back(std::move(patch));
}

void TensorComposer::place_zeros(const Box& box) {
    static const SharedSource zeros =
        memory_source(std::string(width_of(DType::complex128), '\0'), "(padding)", "padding");
    const Box whole = Box::whole(box.shape);
    const auto one_element = [](const Shard& shard, std::size_t) {
        return StoredArray{ByteRange::all_of(shard.file), 0, Dims(shard.box.axes(), 0)};
    };
    auto source = std::make_shared<StoredTensor>(dtype_, box.shape, std::vector{Shard{whole, zeros}}, one_element);
    place({{"padding", {}}, dtype_, box.shape, std::move(source), {}}, whole, box.origin);
}

Tensor TensorComposer::finish(Entry entry) && {
    Coverage coverage(shape_);
    for (const Patch& patch : patches_) coverage.add(patch.box);
    if (const std::string fault = coverage.fault(); !fault.empty()) {
        throw Error(ErrorKind::usage, "'{}' cannot be made of its parts: {}", entry.name, fault);
    }
    auto source = std::make_shared<ComposedSource>(dtype_, shape_, std::move(patches_));
    return {std::move(entry), dtype_, std::move(shape_), std::move(source), {}};
}

Tensor sliced(const Tensor& tensor, const Box& part, std::size_t dropped_axes) {
    if (dropped_axes == 0 && part == Box::whole(tensor.shape)) return tensor;
    const Dims shape(part.shape.begin() + static_cast<std::ptrdiff_t>(dropped_axes), part.shape.end());
    TensorComposer composer(tensor.dtype, shape);
    composer.place(tensor, part, Dims(shape.size(), 0));
    return in_place_of(tensor, std::move(composer));
}

Tensor permuted(const Tensor& tensor, const TensorComposer::AxisMap& axes) {
    Dims shape;
    shape.reserve(axes.size());
    for (const int axis : axes) shape.push_back(tensor.shape.at(axis));
    TensorComposer composer(tensor.dtype, shape);
    composer.place(tensor, Box::whole(tensor.shape), Dims(shape.size(), 0), axes);
    return in_place_of(tensor, std::move(composer));
}

Tensor resized(const Tensor& tensor, std::size_t axis, std::int64_t length) {
    if (length == tensor.shape.at(axis)) return tensor;
    Box kept = Box::whole(tensor.shape);
    kept.shape[axis] = std::min(length, tensor.shape[axis]);
    Box added = kept;
    added.origin[axis] = kept.shape[axis];
    added.shape[axis] = length - kept.shape[axis];

    Dims shape = tensor.shape;
    shape[axis] = length;
    TensorComposer composer(tensor.dtype, std::move(shape));
    composer.place(tensor, kept, kept.origin);
    composer.place_zeros(added);
    return in_place_of(tensor, std::move(composer));
}

Tensor overlaid(const Tensor& tensor, const Tensor& part, const Dims& origin) {
    TensorComposer composer(tensor.dtype, tensor.shape);
    composer.place(part, Box::whole(part.shape), origin);

    // The rest is peeled off around the part, an axis at a time.
    const TensorComposer::AxisMap axes = last_axes_in_line(part.shape.size(), origin.size());
    Box rest = Box::whole(tensor.shape);
    for (std::size_t axis = 0; axis < rest.axes(); ++axis) {
        const std::int64_t extent = axes[axis] == TensorComposer::no_axis ? 1 : part.shape[axes[axis]];
        Box before = rest;
        before.shape[axis] = origin[axis];
        Box after = rest;
        after.origin[axis] = origin[axis] + extent;
        after.shape[axis] -= after.origin[axis];
        composer.place(tensor, before, before.origin);
        composer.place(tensor, after, after.origin);
        rest.origin[axis] = origin[axis];
        rest.shape[axis] = extent;
    }
    return in_place_of(tensor, std::move(composer));
}

}  // namespace shardwright
