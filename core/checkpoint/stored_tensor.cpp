#include "core/checkpoint/stored_tensor.h"

#include <algorithm>

#include "core/base/checked.h"
#include "core/checkpoint/tile_program.h"
#include "core/tensor/coverage.h"

namespace shardwright {
namespace {

void check_bounds(const StoredArray& array, const Dims& shape, std::int64_t width) {
    const ByteRange& record = array.record;
    record.source->require(record.offset, record.length);
    const bool is_forward = std::ranges::all_of(array.strides, [](std::int64_t stride) { return stride >= 0; });
    if (array.strides.size() != shape.size() || !is_forward) {
        throw Error(ErrorKind::damaged, "{}: the strides {} do not fit the shape {}", record.source->label(),
                    format_shape(array.strides), format_shape(shape));
    }
    if (!fits(array.offset, span_of(shape, array.strides), record.length / width)) {
        throw Error(ErrorKind::damaged, "{}: a shard of shape {} reaches beyond the {} bytes stored for it",
                    record.source->label(), format_shape(shape), record.length);
    }
}

}  // namespace

StoredTensor::StoredTensor(DType dtype, const Dims& shape, std::vector<Shard> shards, Locator locator,
                           std::vector<Shard> replicas)
    : dtype_(dtype), shards_(std::move(shards)), replicas_(std::move(replicas)), locator_(std::move(locator)) {
    std::ignore = checked_byte_count(shape, width_of(dtype));
    Coverage coverage(shape);
    for (const Shard& shard : shards_) coverage.add(shard.box);
    fault_ = coverage.fault();
    if (!fault_.empty()) {
        const auto is_stray = [&](const Shard& shard) { return !lies_inside(shard.box, shape); };
        has_lost_shards_ = std::erase_if(shards_, is_stray) > 0;
        std::erase_if(replicas_, is_stray);
    }
    index_ = BoxIndex(shape, shards_);
}

StoredArray StoredTensor::locate(std::size_t index) const {
    {
        const std::scoped_lock lock(mutex_);
        located_.resize(shards_.size());
        if (const auto& known = located_[index]) return *known;
    }
    // Unlocked, so that threads do not queue for a slow file. Two may locate one shard. Both then use
    // the first result, since a compressed record gets a new source each time, and checksums are kept by source.
    StoredArray array = locator_(shards_[index], index);
    check_bounds(array, shards_[index].box.shape, width_of(dtype_));
    const std::scoped_lock lock(mutex_);
    std::optional<StoredArray>& known = located_[index];
    if (!known) known = std::move(array);
    return *known;
}

Piece StoredTensor::piece_of(std::size_t index, Box part, const Box& box) const {
    StoredArray array = locate(index);
    array.offset += offset_of(part.origin, shards_[index].box.origin, array.strides);
    for (std::size_t axis = 0; axis < box.axes(); ++axis) part.origin[axis] -= box.origin[axis];
    return {std::move(array), std::move(part)};
}

TileProgram StoredTensor::lower(const Box& box) const {
    if (!fault_.empty()) throw Error(ErrorKind::damaged, "{}", fault_);
    TileProgram program{dtype_};
    for (const std::size_t index : index_.candidates(box)) {
        if (std::optional<Box> part = intersect(shards_[index].box, box)) {
            program.pieces.push_back(piece_of(index, std::move(*part), box));
        }
    }
    return program;
}

AccessPattern StoredTensor::access_pattern() const {
    const auto first = std::ranges::find_if(shards_, [](const Shard& shard) { return volume(shard.box.shape) > 0; });
    if (first == shards_.end() || !fault_.empty()) return {};
    // The shards of a tensor are written alike, so the first speaks for all.
    const StoredArray array = locate(static_cast<std::size_t>(first - shards_.begin()));
    return {.wants_large_tiles = !is_c_order(first->box.shape, array.strides),
            .is_sequential = array.record.source->is_sequential()};
}

std::shared_ptr<const StoredTensor> StoredTensor::replica(std::size_t index) const {
    Shard whole = replicas_.at(index);
    whole.box = Box::whole(whole.box.shape);
    const auto locate_replica = [self = shared_from_this(), index](const Shard&, std::size_t) {
        return self->locator_(self->replicas_[index], self->shards_.size() + index);
    };
    return std::make_shared<StoredTensor>(dtype_, whole.box.shape, std::vector{whole}, locate_replica);
}

class StoredTensor::Remains final : public TensorSource {
public:
    explicit Remains(std::shared_ptr<const StoredTensor> faulty) : faulty_(std::move(faulty)) {}

    [[nodiscard]] std::span<const Shard> shards() const override { return faulty_->shards(); }
    [[nodiscard]] std::span<const Shard> replicas() const override { return faulty_->replicas(); }
    [[nodiscard]] AccessPattern access_pattern() const override { return {}; }

    [[nodiscard]] TileProgram lower(const Box& box) const override {
        for (const std::size_t i : faulty_->index_.candidates(box)) {
            if (intersect(shards()[i].box, box) == box) return {faulty_->dtype_, {faulty_->piece_of(i, box, box)}};
        }
        return faulty_->lower(box);
    }

private:
    std::shared_ptr<const StoredTensor> faulty_;
};

std::shared_ptr<const TensorSource> StoredTensor::remains() const {
    return fault_.empty() || has_lost_shards_ ? nullptr : std::make_shared<Remains>(shared_from_this());
}

StoredArray locate_bare_shard(const Shard& shard, std::size_t /*index*/) {
    return {{shard.file, shard.offset, shard.length}, 0, c_strides(shard.box.shape)};
}

Tensor file_as_tensor(const SharedSource& file) {
    const Dims shape{file->size()};
    const Shard shard{Box::whole(shape), file, unknown_rank, 0, file->size()};
    auto source = std::make_shared<StoredTensor>(DType::uint8, shape, std::vector{shard}, locate_bare_shard);
    return {{file->name(), {}, 0}, DType::uint8, shape, std::move(source), {}};
}

}  // namespace shardwright
