#include "core/checkpoint/computed.h"

#include <algorithm>

#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/low_rank_term.h"
#include "core/checkpoint/stepped_source.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/tile_program.h"

namespace shardwright {
namespace {

/// A source whose elements are not where any stored shard has them. It shows as one shard, in the first file.
class ReshapedSource : public TensorSource {
public:
    ReshapedSource(Tensor inner, const Dims& shape) : inner_(std::move(inner)) {
        if (inner_.source->shards().empty()) return;
        shards_.push_back(inner_.source->shards().front());
        shards_.front().box = Box::whole(shape);
    }

    [[nodiscard]] std::span<const Shard> shards() const override { return shards_; }
    [[nodiscard]] std::span<const Shard> replicas() const override { return {}; }
    [[nodiscard]] AccessPattern access_pattern() const override { return inner_.source->access_pattern(); }

protected:
    [[nodiscard]] const Tensor& inner() const { return inner_; }

private:
    Tensor inner_;
    std::vector<Shard> shards_;
};

class FlattenedSource final : public ReshapedSource {
public:
    FlattenedSource(Tensor inner, const Dims& shape, std::size_t axis, Dims extents)
        : ReshapedSource(std::move(inner), shape),
          axis_(axis),
          extents_(std::move(extents)),
          strides_(c_strides(extents_)) {}

    [[nodiscard]] TileProgram lower(const Box& box) const override {
        TileProgram program{inner().dtype};
        if (volume(box.shape) == 0) return program;
        for (std::int64_t at = box.origin[axis_]; at < box.end(axis_);) {
            const Box run = longest_run(at, box.end(axis_));
            Box place = Box::whole(box.shape);
            place.origin[axis_] = at - box.origin[axis_];
            place.shape[axis_] = volume(run.shape);
            at += volume(run.shape);
            const Box part{with_axes(box.origin, run.origin), with_axes(box.shape, run.shape)};
            program.computed_pieces.push_back({Operand::of(inner(), part), c_strides(place.shape), place});
        }
        return program;
    }

private:
    /// The largest box of the joined axes that starts at the flat index `first` and ends by `end`.
    [[nodiscard]] Box longest_run(std::int64_t first, std::int64_t end) const {
        Box run = Box::whole(extents_);
        for (std::size_t i = 0; i < extents_.size(); ++i) run.origin[i] = first / strides_[i] % extents_[i];
        std::size_t axis = 0;
        for (; first % strides_[axis] != 0 || first + strides_[axis] > end; ++axis) run.shape[axis] = 1;
        run.shape[axis] = std::min(extents_[axis] - run.origin[axis], (end - first) / strides_[axis]);
        return run;
    }

    [[nodiscard]] Dims with_axes(Dims outer, const Dims& joined) const {
        outer.insert(outer.erase(outer.begin() + static_cast<std::ptrdiff_t>(axis_)), joined.begin(), joined.end());
        return outer;
    }

    std::size_t axis_;
    Dims extents_;
    Dims strides_;
};

class UnflattenedSource final : public ReshapedSource {
public:
    UnflattenedSource(Tensor inner, const Dims& shape, std::size_t axis, const Dims& extents)
        : ReshapedSource(std::move(inner), shape), axis_(axis), strides_(c_strides(extents)) {}

    [[nodiscard]] TileProgram lower(const Box& box) const override {
        TileProgram program{inner().dtype};
        if (volume(box.shape) > 0) add_computed_pieces(box, box, program);
        return program;
    }

private:
    /// The box of the inner tensor from the first to the last element of `part`.
    [[nodiscard]] Box cover_of(const Box& part) const {
        const auto joined = [&](Dims dims, std::int64_t start, std::int64_t less) {
            for (std::size_t i = 0; i < strides_.size(); ++i) start += (dims[axis_ + i] - less) * strides_[i];
            const auto first = dims.begin() + static_cast<std::ptrdiff_t>(axis_);
            *first = start;
            dims.erase(first + 1, first + std::ssize(strides_));
            return dims;
        };
        return {joined(part.origin, 0, 0), joined(part.shape, 1, 1)};
    }

    /// A cover that is mostly gaps is halved, so that it takes little more memory than the tile.
    void add_computed_pieces(Box part, const Box& tile, TileProgram& program) const {
        constexpr std::int64_t small_cover = 16'384;
        const Box cover = cover_of(part);
        if (volume(cover.shape) > std::max(volume(tile.shape), small_cover)) {
            const auto axis = static_cast<std::size_t>(
                std::ranges::find_if(part.shape, [](std::int64_t extent) { return extent > 1; }) - part.shape.begin());
            add_computed_pieces(chunk(part, axis, 0, 2), tile, program);
            add_computed_pieces(chunk(part, axis, 1, 2), tile, program);
            return;
        }
        Dims strides = c_strides(cover.shape);
        const std::int64_t step = strides[axis_];
        strides.insert(strides.begin() + static_cast<std::ptrdiff_t>(axis_), strides_.size() - 1, 0);
        for (std::size_t i = 0; i < strides_.size(); ++i) strides[axis_ + i] = strides_[i] * step;
        for (std::size_t axis = 0; axis < part.axes(); ++axis) part.origin[axis] -= tile.origin[axis];
        program.computed_pieces.push_back({Operand::of(inner(), cover), std::move(strides), std::move(part)});
    }

    std::size_t axis_;
    Dims strides_;  ///< Of the new axes, along the old one.
};

class LookupSource final : public ReshapedSource {
public:
    LookupSource(Tensor codes, int bits, std::int64_t count, const Tensor& table)
        : ReshapedSource(std::move(codes), {count}), bits_(bits), table_(cast(table, DType::float32)) {}

    [[nodiscard]] TileProgram lower(const Box& box) const override {
        const std::int64_t per_byte = 8 / bits_;
        const std::int64_t first = box.origin[0] / per_byte;
        const Box bytes{{first}, {divide_up(box.end(0), per_byte) - first}};
        TileProgram program{DType::float32};
        program.steps.emplace_back(LookupStep{Operand::of(inner(), bytes),
                                              Operand::of(table_, Box::whole(table_.shape)), bits_,
                                              box.origin[0] % per_byte});
        return program;
    }

private:
    int bits_;
    Tensor table_;
};

class ScaleTerm {
public:
    ScaleTerm(const Tensor& tensor, BlockScales scales) : scales_(std::move(scales)) {
        const Dims& shape = tensor.shape;
        bool is_fitting =
            !shape.empty() && scales_.block.size() == shape.size() && scales_.scales.shape.size() == shape.size();
        for (std::size_t axis = 0; is_fitting && axis < shape.size(); ++axis) {
            const std::int64_t block = scales_.block[axis];
            is_fitting = block > 0 && scales_.scales.shape[axis] == divide_up(shape[axis], block);
            scales_.block[axis] = std::clamp<std::int64_t>(shape[axis], 1, std::max<std::int64_t>(block, 1));
        }
        if (!is_fitting) {
            throw Error(ErrorKind::damaged, "'{}' is {}, which is not one scale for each {} block of '{}', which is {}",
                        scales_.scales.name, format_shape(scales_.scales.shape), format_shape(scales_.block),
                        tensor.name, format_shape(shape));
        }
        scales_.scales = cast(scales_.scales, DType::float32);
    }

    [[nodiscard]] ScaleStep lower(const Box& box) const {
        Box blocks = box;
        Dims phase = box.origin;
        for (std::size_t axis = 0; axis < box.axes(); ++axis) {
            blocks.origin[axis] = box.origin[axis] / scales_.block[axis];
            blocks.shape[axis] = divide_up(box.end(axis), scales_.block[axis]) - blocks.origin[axis];
            phase[axis] %= scales_.block[axis];
        }
        return {Operand::of(scales_.scales, blocks), scales_.block, std::move(phase), scales_.offset};
    }

private:
    BlockScales scales_;
};

class UpdatedSource final : public SteppedSource {
public:
    UpdatedSource(const Tensor& tensor, const std::vector<Change>& changes, DType dtype,
                  std::shared_ptr<UpdateTally> tally)
        : SteppedSource(tensor.source), dtype_(dtype), tally_(std::move(tally)) {
        for (const Change& change : changes) {
            if (const auto* product = std::get_if<LowRank>(&change)) {
                auto term = std::make_shared<const LowRankTerm>(tensor, *product);
                wants_large_tiles_ = wants_large_tiles_ || term->wants_large_tiles();
                terms_.emplace_back([term](const Box& box, UpdateStep& step) { term->lower(box, step); });
            } else {
                terms_.emplace_back(
                    [term = ScaleTerm(tensor, std::get<BlockScales>(change))](const Box& box, UpdateStep& step) {
                        step.changes.emplace_back(term.lower(box));
                    });
            }
        }
    }

    [[nodiscard]] AccessPattern access_pattern() const override {
        AccessPattern pattern = SteppedSource::access_pattern();
        pattern.wants_large_tiles = pattern.wants_large_tiles || wants_large_tiles_;
        return pattern;
    }

private:
    void add_steps(const Box& box, TileProgram& program) const override {
        UpdateStep step{{}, dtype_, tally_};
        for (const auto& add_term : terms_) add_term(box, step);
        program.steps.emplace_back(std::move(step));
    }

    std::vector<std::function<void(const Box&, UpdateStep&)>> terms_;
    DType dtype_;
    std::shared_ptr<UpdateTally> tally_;
    bool wants_large_tiles_ = false;
};

class ScaledSource final : public SteppedSource {
public:
    ScaledSource(const Tensor& tensor, const BlockScales& scales)
        : SteppedSource(cast(tensor, DType::float32).source), term_(tensor, scales) {}

private:
    void add_steps(const Box& box, TileProgram& program) const override {
        program.steps.emplace_back(term_.lower(box));
    }

    ScaleTerm term_;
};

}  // namespace

Tensor constant_tensor(const std::string& name, const Dims& shape, std::span<const float> values) {
    const SharedSource bytes =
        memory_source({reinterpret_cast<const char*>(values.data()), values.size_bytes()}, name, name);
    const std::vector<Shard> shards{{Box::whole(shape), bytes, unknown_rank, 0, bytes->size()}};
    auto source = std::make_shared<StoredTensor>(DType::float32, shape, shards, locate_bare_shard);
    return {{name, {}}, DType::float32, shape, std::move(source), {}};
}

Tensor flattened(const Tensor& tensor, std::size_t axis, std::size_t count) {
    if (count == 1) return tensor;
    Dims shape = tensor.shape;
    const auto first = shape.begin() + static_cast<std::ptrdiff_t>(axis);
    const Dims extents(first, first + static_cast<std::ptrdiff_t>(count));
    *first = volume(extents);
    shape.erase(first + 1, first + static_cast<std::ptrdiff_t>(count));
    return {tensor, tensor.dtype, shape, std::make_shared<FlattenedSource>(tensor, shape, axis, extents), {}};
}

Tensor unflattened(const Tensor& tensor, std::size_t axis, const Dims& extents) {
    if (axis >= tensor.shape.size() || extents.empty() || checked_byte_count(extents, 1) != tensor.shape[axis]) {
        throw Error(ErrorKind::damaged, "'{}' is {}, so its axis {} cannot be {}", tensor.name,
                    format_shape(tensor.shape), axis, format_shape(extents));
    }
    if (extents.size() == 1) return tensor;
    Dims shape = tensor.shape;
    shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis)), extents.begin(), extents.end());
    return {tensor, tensor.dtype, shape, std::make_shared<UnflattenedSource>(tensor, shape, axis, extents), {}};
}

Tensor looked_up(const Tensor& codes, int bits, std::int64_t count, const Tensor& table) {
    if ((bits != 4 && bits != 8) || codes.dtype != DType::uint8 || codes.shape != Dims{divide_up(count, 8 / bits)} ||
        table.shape != Dims{std::int64_t{1} << bits}) {
        throw Error(ErrorKind::damaged,
                    "'{}' is {} {} and '{}' is {}: these are not {} codes of {} bits and their table", codes.name,
                    name_of(codes.dtype), format_shape(codes.shape), table.name, format_shape(table.shape), count,
                    bits);
    }
    return {codes, DType::float32, {count}, std::make_shared<LookupSource>(codes, bits, count, table), {}};
}

Tensor scaled(const Tensor& tensor, const BlockScales& scales) {
    Tensor result = tensor;
    result.source = std::make_shared<ScaledSource>(tensor, scales);
    result.dtype = DType::float32;
    return result;
}

Tensor updated(const Tensor& tensor, const std::vector<Change>& changes, DType dtype,
               std::shared_ptr<UpdateTally> tally) {
    Tensor result = cast(tensor, dtype);
    result.source = std::make_shared<UpdatedSource>(tensor, changes, dtype, std::move(tally));
    return result;
}

}  // namespace shardwright
