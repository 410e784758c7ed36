#include "core/analysis/run_figures.h"

#include <algorithm>
#include <cmath>

#include "core/analysis/anomalies.h"

namespace shardwright {
namespace {

Holders holders_in(const CheckpointFigures& figures, std::size_t cell) {
    const std::span<const PieceFigures> pieces = figures.pieces_of(cell);
    const PieceFigures* largest = figures.worst_piece(cell);
    if (largest == nullptr) return {};
    const auto rank_of = [&](const PieceFigures& piece) { return figures.shard_of(cell, piece).rank; };
    const auto [first, last] = std::ranges::minmax(pieces, {}, rank_of);
    const bool stands_out = std::ranges::any_of(pieces, [&](const PieceFigures& piece) {
        return rank_of(piece) != rank_of(*largest) && 2 * piece.figures.rms() < largest->figures.rms();
    });
    return {rank_of(first), rank_of(last),
            stands_out || rank_of(first) == rank_of(last) ? rank_of(*largest) : unknown_rank};
}

/// It then keeps no file open.
Anomaly detached(Anomaly anomaly) {
    if (anomaly.shard) {
        anomaly.shard->file = memory_source("", anomaly.shard->file->name(), anomaly.shard->file->label());
    }
    return anomaly;
}

}  // namespace

const Anomaly* StepFigures::flaw_of(std::size_t row) const {
    const auto found = flaws.find(row);
    return found != flaws.end() ? &found->second : nullptr;
}

std::size_t RunRows::row_of(const ModelMap& map, std::size_t cell, bool is_weight, std::vector<RunRow>& added) {
    const auto [known, is_new] = by_name_.try_emplace(map.name_of(cell), by_name_.size());
    if (is_new) {
        const std::size_t module = modules_.try_emplace(map.module_of(cell).name, modules_.size()).first->second;
        added.push_back({known->first, map.title_of(cell), map.tensor_of(cell).name, map.cells[cell].layer,
                         map.cells[cell].expert, module, is_weight, has_matrix_cells(map.tensor_of(cell))});
    }
    return known->second;
}

std::shared_ptr<const StepFigures> RunRows::take(const CheckpointFigures& figures) {
    const ModelMap& map = *figures.map;
    StepFigures step{.damage = figures.warnings.empty() ? "" : figures.warnings.front()};
    std::vector<Holders> holders;
    std::vector<RunRow> added;
    const auto follow = [&](std::size_t cell, bool is_weight) {
        const std::size_t row = row_of(map, cell, is_weight, added);
        step.rms.resize(by_name_.size(), std::numeric_limits<float>::quiet_NaN());
        holders.resize(by_name_.size());
        const double rms = figures.cells[cell].rms();
        step.rms[row] = static_cast<float>(std::min<double>(rms, std::numeric_limits<float>::max()));
        holders[row] = holders_in(figures, cell);
        return row;
    };
    for (const Module& module : map.modules) {
        if (!is_trained_weight(map.tensor_of(module.cells.front()))) continue;
        for (const std::size_t cell : module.cells) {
            if (figures.cells[cell].count > 0) follow(cell, true);
        }
    }
    for (const Anomaly& anomaly : figures.anomalies) {
        if (anomaly.kind == Anomaly::Kind::unreadable) {
            if (step.damage.empty()) step.damage = anomaly.detail;
        } else if (anomaly.status == CheckStatus::fail) {
            step.flaws.try_emplace(follow(anomaly.cell, false), detached(anomaly));
        }
    }

    if (!added.empty()) {
        added.insert(added.begin(), rows_->begin(), rows_->end());
        rows_ = std::make_shared<const std::vector<RunRow>>(std::move(added));
    }
    if (!holders_ || *holders_ != holders) holders_ = std::make_shared<const std::vector<Holders>>(std::move(holders));
    step.holders = holders_;
    return std::make_shared<const StepFigures>(std::move(step));
}

}  // namespace shardwright
