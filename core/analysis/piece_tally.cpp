#include "core/analysis/piece_tally.h"

#include <cmath>

#include "core/engine/device.h"
#include "core/engine/tile_part.h"
#include "core/tensor/index_at.h"

namespace shardwright {
namespace {

Figures figures_from(const Summary& summary) {
    Figures figures{summary.count, summary.zeros, summary.nans, summary.infinities};
    if (summary.finite() == 0) return figures;
    const auto finite = static_cast<Wide>(summary.finite());
    figures.sum = static_cast<double>(finite * summary.mean);
    figures.norm = static_cast<double>(std::sqrt(summary.spread + finite * summary.mean * summary.mean));
    figures.min = static_cast<double>(summary.min + 0);
    figures.max = static_cast<double>(summary.max + 0);
    return figures;
}

/// There must be one.
std::int64_t first_non_finite_in(const Reductions& reductions, Elements elements, std::int64_t count) {
    std::int64_t first = 0;
    while (count > 1) {
        const std::int64_t half = count / 2;
        const Summary front = reductions.summarize(elements.from(first), half);
        const bool is_in_front = front.finite() < front.count;
        if (!is_in_front) first += half;
        count = is_in_front ? half : count - half;
    }
    return first;
}

/// `boxes` cut into slices of one layer, or of one expert.
std::vector<Box> sliced_along(std::vector<Box> boxes, const Members& members) {
    if (!members.axis) return boxes;
    const std::size_t axis = *members.axis;
    std::vector<Box> slices;
    for (const Box& box : boxes) {
        for (std::int64_t position = box.origin[axis]; position < box.end(axis); ++position) {
            Box& slice = slices.emplace_back(box);
            slice.origin[axis] = position;
            slice.shape[axis] = 1;
        }
    }
    return slices;
}

}  // namespace

Summary PieceTally::take(const Tile& tile, std::size_t shard, const Box& part, const std::byte* data) {
    if (!tensor_.is_stacked()) return add(shard, part, data);
    const std::vector<Box> slices = sliced_along(sliced_along({part}, tensor_.layers), tensor_.experts);
    if (slices.size() == 1) return add(shard, part, data);
    Summary total;
    for (const Box& slice : slices) {
        total.merge(add(shard, slice, consecutive(device_, tile, slice, width_of(tensor_.dtype))));
    }
    return total;
}

Summary PieceTally::add(std::size_t shard, const Box& box, const std::byte* data) {
    const Elements elements{tensor_.dtype, data};
    Summary summary = device_.reductions().summarize(elements, volume(box.shape));
    std::int64_t first = -1;
    if (summary.finite() < summary.count) {
        const Dims index = index_at(box, first_non_finite_in(device_.reductions(), elements, volume(box.shape)));
        first = offset_of(index, Dims(index.size(), 0), c_strides(tensor_.shape));
    }
    const auto cell = static_cast<std::uint32_t>(tensor_.cell_at(box.origin) - tensor_.first_cell);
    const auto number = static_cast<std::uint32_t>(shard);

    const std::scoped_lock lock(mutex_);
    PieceFigures& piece = pieces_.try_emplace({cell, number}, PieceFigures{cell, number}).first->second;
    piece.figures.merge(figures_from(summary));
    if (first >= 0 && (piece.first_non_finite < 0 || first < piece.first_non_finite)) piece.first_non_finite = first;
    return summary;
}

std::vector<PieceFigures> PieceTally::finish(const Padding& padding) const {
    std::vector<PieceFigures> pieces;
    pieces.reserve(pieces_.size());
    for (const auto& [place, piece] : pieces_) {
        if (padding.alignment == 0 || !padding.covers(piece.shard)) pieces.push_back(piece);
    }
    return pieces;
}

}  // namespace shardwright
