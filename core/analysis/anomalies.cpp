#include "core/analysis/anomalies.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/analysis/scan.h"
#include "core/base/units.h"
#include "core/tensor/index_at.h"

namespace shardwright {
namespace {

/// Of two, nothing tells which is the odd one.
constexpr std::size_t least_peers = 3;
/// Fewer numbers may all be small by chance.
constexpr std::int64_t least_telling_cell = 8;

/// On a logarithmic scale, an outlier is this many times as far from its peers' median as the median peer is.
constexpr double least_spreads = 8;

/// It is also this many times that median, or that small a part of it. In sound models, gains and biases differ far
/// more from layer to layer than matrices do, and the first and the last layer most of all.
double least_ratio_for(const MappedTensor& tensor, bool is_at_an_end) {
    if (has_matrix_cells(tensor)) return is_at_an_end ? 8 : 4;
    if (tensor.name.ends_with("bias")) return is_at_an_end ? 100 : 16;
    return is_at_an_end ? 20 : 10;
}

std::string subject_of(const ModelMap& map, std::size_t cell) {
    std::string title = map.title_of(cell);
    if (map.cells[cell].layer || map.cells[cell].expert) title.front() = title.front() == 'l' ? 'L' : 'E';
    return title;
}

/// The shard that holds all of the cell, or whose piece alone makes it an outlier.
std::optional<Shard> shard_to_blame(const CheckpointFigures& figures, std::size_t cell, double median) {
    const std::span<const PieceFigures> pieces = figures.pieces_of(cell);
    const PieceFigures* worst = figures.worst_piece(cell, figures.cells[cell].rms() < median);
    if (worst == nullptr) return std::nullopt;
    const auto is_usual = [&](const PieceFigures& piece) {
        return std::abs(std::log(piece.figures.rms() / median)) < std::log(2);
    };
    const bool is_to_blame = pieces.size() == 1 || std::ranges::any_of(pieces, is_usual);
    return is_to_blame ? std::optional(figures.shard_of(cell, *worst)) : std::nullopt;
}

/// `peers` are the cells of one module that have one size, in order.
void add_outliers(const CheckpointFigures& figures, std::span<const std::size_t> peers, std::vector<Anomaly>& found) {
    if (peers.size() < least_peers) return;
    const ModelMap& map = *figures.map;
    std::vector<double> levels;
    levels.reserve(peers.size());
    for (const std::size_t cell : peers) levels.push_back(std::log(figures.cells[cell].rms()));
    const double usual = lower_median(levels);
    std::vector<double> distances = levels;
    for (double& distance : distances) distance = std::abs(distance - usual);
    const double spread = lower_median(distances);

    for (std::size_t i = 0; i < peers.size(); ++i) {
        const std::size_t cell = peers[i];
        const auto is_beside = [&](std::size_t end) { return map.cells[cell].layer == map.cells[end].layer; };
        // A layer's experts are each other's peers wherever it lies.
        const bool is_at_an_end = !map.cells[cell].expert && (is_beside(peers.front()) || is_beside(peers.back()));
        const double least = least_ratio_for(map.tensor_of(cell), is_at_an_end);
        if (distances[i] < std::max(std::log(least), least_spreads * spread)) continue;
        const double median = std::exp(usual);
        const double ratio = std::exp(levels[i] - usual);
        found.push_back({.cell = cell,
                         .shard = shard_to_blame(figures, cell, median),
                         .ratio = ratio,
                         .title = fmt::format("{} is {} its peers", subject_of(map, cell), format_ratio(ratio)),
                         .detail = fmt::format("RMS {:.3g} against {:.3g}", figures.cells[cell].rms(), median)});
    }
}

void add_outliers(const CheckpointFigures& figures, const Module& module, std::vector<Anomaly>& found) {
    if (module.cells.size() < least_peers || !is_trained_weight(figures.map->tensor_of(module.cells.front()))) return;
    std::map<std::int64_t, std::vector<std::size_t>> by_size;
    for (const std::size_t cell : module.cells) {
        const Figures& numbers = figures.cells[cell];
        if (numbers.finite() >= least_telling_cell && std::isnormal(numbers.norm)) {
            by_size[numbers.count].push_back(cell);
        }
    }
    for (const auto& [size, peers] : by_size) add_outliers(figures, peers, found);
}

/// One for each cell that has some.
void add_non_finite(const CheckpointFigures& figures, const MappedTensor& tensor, CheckStatus status,
                    std::vector<Anomaly>& found) {
    for (std::size_t cell = tensor.first_cell; cell < tensor.first_cell + tensor.cell_count(); ++cell) {
        const Figures& numbers = figures.cells[cell];
        const PieceFigures* first = numbers.non_finite() > 0 ? figures.worst_piece(cell) : nullptr;
        if (first == nullptr) continue;
        Anomaly anomaly{Anomaly::Kind::non_finite, status, cell, figures.shard_of(cell, *first)};
        anomaly.title = fmt::format(
            "{} in {}", numbers.nans > 0 ? counted(numbers.nans, "NaN") : counted(numbers.infinities, "infinite value"),
            figures.map->title_of(cell));
        if (first->first_non_finite >= 0) {
            anomaly.index = index_at(Box::whole(tensor.shape), first->first_non_finite);
            anomaly.detail = "First at " + format_index(*anomaly.index);
        }
        const auto shards = std::ranges::count_if(
            figures.pieces_of(cell), [](const PieceFigures& piece) { return piece.figures.non_finite() > 0; });
        if (shards > 1) anomaly.detail += fmt::format("; {} have some", counted(shards, "shard"));
        found.push_back(std::move(anomaly));
    }
}

void add_flaws(const CheckpointFigures& figures, const MappedTensor& tensor, std::span<const Flaw> flaws,
               std::vector<Anomaly>& found) {
    std::optional<CheckStatus> non_finite;
    for (const Flaw& flaw : flaws) {
        if (flaw.is_of_non_finite()) {
            non_finite = std::max(non_finite.value_or(flaw.status), flaw.status);
            continue;
        }
        const Dims* at = flaw.index ? &*flaw.index : flaw.shard ? &flaw.shard->box.origin : nullptr;
        const std::size_t cell = at != nullptr ? tensor.cell_at(*at) : tensor.first_cell;
        const bool is_odd_shard = flaw.code == Code("odd-shard");
        if (is_odd_shard && figures.cells[cell].non_finite() > 0) continue;
        const std::string subject =
            at != nullptr || !tensor.is_stacked()
                ? (flaw.shard ? "A shard of " + figures.map->title_of(cell) : subject_of(*figures.map, cell))
                : figures.map->module_of(cell).label;
        found.push_back({is_odd_shard ? Anomaly::Kind::odd_shard : Anomaly::Kind::blank, flaw.status, cell, flaw.shard,
                         flaw.index, 1, subject + " " + flaw.text,
                         flaw.index ? "From " + format_index(*flaw.index) : ""});
    }
    if (non_finite) add_non_finite(figures, tensor, *non_finite, found);
}

/// For each tensor, the flaws that stand. Whether zeros are those of a fresh model only the other weights can tell.
std::vector<std::vector<Flaw>> standing_flaws(std::span<const Tensor> tensors, const CheckpointFigures& figures) {
    std::vector<std::vector<Flaw>> flaws(tensors.size());
    for (std::size_t i = 0; i < flaws.size(); ++i) {
        if (figures.tensors[i]) flaws[i] = figures.tensors[i]->flaws;
    }
    if (figures.unread_weight_bytes == 0) {
        excuse_fresh_weights(tensors, flaws);
        return flaws;
    }
    for (std::vector<Flaw>& own : flaws) {
        std::erase_if(own, [](const Flaw& flaw) { return flaw.may_be_fresh || flaw.may_be_padding; });
    }
    return flaws;
}

}  // namespace

bool has_matrix_cells(const MappedTensor& tensor) {
    int long_axes = 0;
    for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
        if (tensor.shape[axis] > 1 && axis != tensor.layers.axis && axis != tensor.experts.axis) ++long_axes;
    }
    return long_axes > 1;
}

bool is_trained_weight(const MappedTensor& tensor) {
    if (tensor.role != Role::model || kind_of(tensor.dtype) != NumberKind::floating) return false;
    const Expectation expected =
        expectation_of({{tensor.name, {}, 0, tensor.role}, tensor.dtype, tensor.shape, nullptr, {}}, {});
    return !expected.is_mask && (expected.is_parameter || has_matrix_cells(tensor));
}

double lower_median(std::vector<double> values) {
    if (values.empty()) return std::numeric_limits<double>::quiet_NaN();
    const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
    std::ranges::nth_element(values, middle);
    return *middle;
}

std::vector<Anomaly> anomalies_in(std::span<const Tensor> tensors, const CheckpointFigures& figures) {
    const ModelMap& map = *figures.map;
    std::vector<Anomaly> found;
    const std::vector<std::vector<Flaw>> flaws = standing_flaws(tensors, figures);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        add_flaws(figures, map.tensors[i], flaws[i], found);
        if (!figures.tensors[i] || figures.tensors[i]->unreadable.empty()) continue;
        found.push_back({.kind = Anomaly::Kind::unreadable,
                         .status = CheckStatus::fail,
                         .cell = map.tensors[i].first_cell,
                         .title = tensors[i].name + " cannot be read",
                         .detail = figures.tensors[i]->unreadable});
    }
    for (const Module& module : map.modules) add_outliers(figures, module, found);

    // An odd shard is most often another finding once more.
    std::vector<bool> is_told(map.cells.size());
    for (const Anomaly& anomaly : found) {
        if (anomaly.kind != Anomaly::Kind::odd_shard) is_told[anomaly.cell] = true;
    }
    std::erase_if(found, [&](const Anomaly& anomaly) {
        return anomaly.kind == Anomaly::Kind::odd_shard && is_told[anomaly.cell];
    });
    std::ranges::stable_sort(found, {}, [&](const Anomaly& anomaly) {
        return std::tuple(anomaly.status != CheckStatus::fail, anomaly.kind, map.tensor_of(anomaly.cell).role,
                          -std::abs(std::log(anomaly.ratio)), map.cells[anomaly.cell].layer);
    });
    return found;
}

}  // namespace shardwright
