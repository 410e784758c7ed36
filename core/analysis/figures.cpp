#include "core/analysis/figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/analysis/anomalies.h"

namespace shardwright {

double Figures::rms() const {
    return finite() > 0 ? norm / std::sqrt(static_cast<double>(finite())) : std::numeric_limits<double>::quiet_NaN();
}

double Figures::largest() const {
    return finite() > 0 ? std::max(-min, max) + 0 : std::numeric_limits<double>::quiet_NaN();
}

void Figures::merge(const Figures& other) {
    count += other.count;
    zeros += other.zeros;
    nans += other.nans;
    infinities += other.infinities;
    sum += other.sum;
    norm = std::hypot(norm, other.norm);
    min = std::min(min, other.min);
    max = std::max(max, other.max);
}

CheckpointFigures CheckpointFigures::of(std::span<const Tensor> tensors, std::shared_ptr<const ModelMap> map,
                                        std::vector<std::shared_ptr<const TensorFigures>> read) {
    CheckpointFigures figures{std::move(map), std::move(read)};
    figures.cells.resize(figures.map->cells.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        const MappedTensor& tensor = figures.map->tensors[i];
        if (!figures.tensors[i]) {
            figures.unread_bytes += tensors[i].byte_count();
            if (tensor.role == Role::model) figures.unread_weight_bytes += tensors[i].byte_count();
            continue;
        }
        for (const PieceFigures& piece : figures.tensors[i]->pieces) {
            figures.cells[tensor.first_cell + piece.cell].merge(piece.figures);
        }
    }
    for (const Module& module : figures.map->modules) {
        std::vector<double> levels;
        for (const std::size_t cell : module.cells) {
            if (figures.cells[cell].norm > 0) levels.push_back(figures.cells[cell].rms());
        }
        figures.median_rms.push_back(lower_median(std::move(levels)));
    }
    figures.anomalies = anomalies_in(tensors, figures);
    return figures;
}

double CheckpointFigures::ratio_of(std::size_t cell) const {
    return cells[cell].rms() / median_rms[map->tensor_of(cell).module];
}

std::span<const PieceFigures> CheckpointFigures::pieces_of(std::size_t cell) const {
    const std::shared_ptr<const TensorFigures>& tensor = tensors[map->cells[cell].tensor];
    if (!tensor) return {};
    const auto own = static_cast<std::uint32_t>(cell - map->tensor_of(cell).first_cell);
    const auto found = std::ranges::equal_range(tensor->pieces, own, {}, &PieceFigures::cell);
    return {found.begin(), found.end()};
}

const Shard& CheckpointFigures::shard_of(std::size_t cell, const PieceFigures& piece) const {
    return map->tensor_of(cell).source->shards()[piece.shard];
}

const PieceFigures* CheckpointFigures::worst_piece(std::size_t cell, bool is_too_small) const {
    const std::span<const PieceFigures> pieces = pieces_of(cell);
    const auto worst = std::ranges::min_element(pieces, {}, [&](const PieceFigures& piece) {
        if (piece.figures.non_finite() > 0) return std::tuple(0, piece.first_non_finite, 0.0);
        return std::tuple(1, std::int64_t{0}, is_too_small ? piece.figures.rms() : -piece.figures.rms());
    });
    return worst != pieces.end() ? &*worst : nullptr;
}

std::string format_ratio(double ratio) {
    const double factor = ratio < 1 ? 1 / ratio : ratio;
    const std::string number =
        factor >= 9.95 && factor < 1e6 ? fmt::format("{:.0f}", factor) : fmt::format("{:.2g}", factor);
    return ratio < 1 ? "1/" + number + " of" : number + "×";
}

}  // namespace shardwright
