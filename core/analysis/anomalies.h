#pragma once

#include "core/analysis/figures.h"

namespace shardwright {

/// Whether the size of a cell's numbers says something of the training: it is a weight of floats, and no buffer.
[[nodiscard]] bool is_trained_weight(const MappedTensor& tensor);

/// Whether each cell of `tensor` is a matrix, as opposed to a bias, a norm's gain or a scalar.
[[nodiscard]] bool has_matrix_cells(const MappedTensor& tensor);

/// The lower of the two in the middle, if there are two. NaN if there is none.
[[nodiscard]] double lower_median(std::vector<double> values);

/// The flaws and the outliers, the worst first. `figures` is of `tensors`, and has its cells.
[[nodiscard]] std::vector<Anomaly> anomalies_in(std::span<const Tensor> tensors, const CheckpointFigures& figures);

}  // namespace shardwright
