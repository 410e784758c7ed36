#include "core/checkpoint/tensor_assembly.h"

#include <algorithm>

#include "core/base/checked.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/tile_program.h"
#include "core/tensor/stretch.h"

namespace shardwright {

void TensorAssembly::Starts::add(const Tensor& from, const Dims& index, bool is_flat) {
    starts_.push_back({from.source, indices_.size(), static_cast<std::uint8_t>(index.size()), is_flat});
    indices_.insert(indices_.end(), index.begin(), index.end());
}

StoredArray TensorAssembly::Starts::locate(const Shard& shard, std::size_t number) const {
    const Start& start = starts_[number];
    const auto index = std::span(indices_).subspan(start.index_at, start.axes);
    StoredArray array = start.source->lower({{index.begin(), index.end()}, Dims(start.axes, 1)}).pieces.at(0).array;
    if (start.is_flat) {
        const std::int64_t step = array.strides.back();
        array.strides = c_strides(shard.box.shape);
        for (std::int64_t& stride : array.strides) stride *= step;
    } else {
        array.strides.insert(array.strides.begin(), shard.box.axes() - start.axes, 0);
    }
    return array;
}

TensorAssembly::TensorAssembly(DType dtype, Dims shape) : dtype_(dtype), shape_(std::move(shape)) {
    std::ignore = checked_byte_count(shape_, width_of(dtype));
}

std::vector<Shard> TensorAssembly::shards_within(const Tensor& from, const Box& part, int rank) const {
    if (from.dtype != dtype_ || !lies_inside(part, from.shape)) {
        throw Error(ErrorKind::damaged, "'{}' is {} {}, but its part {} is needed as {}", from.name,
                    name_of(from.dtype), format_shape(from.shape), format_box(part), name_of(dtype_));
    }
    std::vector<Shard> shards;
    for (const Shard& shard : from.source->shards()) {
        std::optional<Box> common = intersect(shard.box, part);
        if (!common) continue;
        shards.push_back(
            {std::move(*common), shard.file, rank == unknown_rank ? shard.rank : rank, shard.offset, shard.length});
    }
    return shards;
}

void TensorAssembly::place(const Tensor& from, const Box& part, const Dims& origin, int rank) {
    put(from, part, origin, rank, shards_, starts_);
}

void TensorAssembly::place_replica(const Tensor& from, const Box& part, const Dims& origin, int rank) {
    put(from, part, origin, rank, replicas_, replica_starts_);
}

void TensorAssembly::put(const Tensor& from, const Box& part, const Dims& origin, int rank, std::vector<Shard>& shards,
                         Starts& starts) const {
    if (origin.size() < part.axes()) {
        throw Error(ErrorKind::damaged, "'{}' has more axes than {}", from.name, format_shape(shape_));
    }
    const std::size_t added = origin.size() - part.axes();
    for (Shard& shard : shards_within(from, part, rank)) {
        starts.add(from, shard.box.origin, false);
        Box placed{origin, Dims(origin.size(), 1)};
        for (std::size_t axis = 0; axis < part.axes(); ++axis) {
            placed.origin[added + axis] += shard.box.origin[axis] - part.origin[axis];
            placed.shape[added + axis] = shard.box.shape[axis];
        }
        shard.box = std::move(placed);
        shards.push_back(std::move(shard));
    }
}

void TensorAssembly::place_flat(const Tensor& from, const Box& run, const Box& region, std::int64_t start, int rank) {
    if (run.axes() == 0 || volume(run.shape) != run.shape.back() || !lies_inside(region, shape_) ||
        !fits(start, run.shape.back(), volume(region.shape))) {
        throw Error(ErrorKind::damaged, "the part {} of '{}' does not fit into {} from element {}", format_box(run),
                    from.name, format_box(region), start);
    }
    for (const Shard& held : shards_within(from, run, rank)) {
        for (Box rest = held.box; rest.shape.back() > 0;) {
            Shard shard = held;
            shard.box = stretch_at(region, start + rest.origin.back() - run.origin.back(), rest.shape.back());
            starts_.add(from, rest.origin, true);
            rest.origin.back() += volume(shard.box.shape);
            rest.shape.back() -= volume(shard.box.shape);
            shards_.push_back(std::move(shard));
        }
    }
}

Tensor TensorAssembly::finish(Entry entry) && {
    auto locate = [count = shards_.size(), starts = std::move(starts_), further = std::move(replica_starts_)](
                      const Shard& shard, std::size_t i) {
        return i < count ? starts.locate(shard, i) : further.locate(shard, i - count);
    };
    shards_.shrink_to_fit();
    auto source =
        std::make_shared<StoredTensor>(dtype_, shape_, std::move(shards_), std::move(locate), std::move(replicas_));
    return {std::move(entry), dtype_, std::move(shape_), std::move(source), {}};
}

}  // namespace shardwright
