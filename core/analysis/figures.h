#pragma once

#include <chrono>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/analysis/flaws.h"
#include "core/analysis/model_map.h"

/// What one pass over a checkpoint learns of each shard, layer and expert, and what stands out in that.
namespace shardwright {

/// Of some numbers. A complex element counts as its magnitude, and a packed one as its two numbers.
struct Figures {
    std::int64_t count = 0;  ///< 0 if none has been read.
    std::int64_t zeros = 0;
    std::int64_t nans = 0;
    std::int64_t infinities = 0;

    /// The rest is of the finite ones.
    double sum = 0;
    double norm = 0;  ///< The root of the sum of their squares.
    double min = std::numeric_limits<double>::infinity();
    double max = -std::numeric_limits<double>::infinity();

    [[nodiscard]] std::int64_t non_finite() const { return nans + infinities; }
    [[nodiscard]] std::int64_t finite() const { return count - non_finite(); }
    /// The root mean square, and the largest magnitude. NaN without a finite number.
    [[nodiscard]] double rms() const;
    [[nodiscard]] double largest() const;

    void merge(const Figures& other);
    bool operator==(const Figures&) const = default;
};

/// What one shard holds of one cell.
struct PieceFigures {
    std::uint32_t cell = 0;   ///< Counted from the tensor's `first_cell`.
    std::uint32_t shard = 0;  ///< A position in its source's `shards()`.
    Figures figures = {};
    /// Of the first NaN or infinity, in C order in the whole tensor. -1 if there is none, or it cannot be told.
    std::int64_t first_non_finite = -1;
};

struct TensorFigures {
    /// By cell and then by shard. Gaps between an optimizer's parameters are left out.
    std::vector<PieceFigures> pieces = {};
    /// As `TensorStatistics::flaws` before fresh weights are excused, and "odd-shard" for each odd shard.
    std::vector<Flaw> flaws = {};
    /// Why some of it cannot be read, or empty.
    std::string unreadable = {};
    /// Of all its finite numbers, rounded only once.
    double norm = 0;
};

/// Something to look at, and the way to it.
struct Anomaly {
    /// The worst first.
    enum class Kind : std::uint8_t {
        non_finite,
        unreadable,
        blank,    ///< Zero-filled, subnormal or empty.
        outlier,  ///< Unlike the same weight in the other layers or experts. Real models have some, so it is no flaw.
        odd_shard,
    };

    Kind kind = Kind::outlier;
    CheckStatus status = CheckStatus::warn;  ///< `fail` where `validate` would.
    std::size_t cell = 0;                    ///< It tells the tensor, the layer and the expert.
    /// The shard, and so the rank and the file, where one is to blame or holds all of the cell.
    std::optional<Shard> shard = std::nullopt;
    std::optional<Dims> index = std::nullopt;  ///< Of the first element concerned, in the whole tensor.
    /// Of an outlier: its RMS over the median of its module.
    double ratio = 1;
    std::string title = {};   ///< "Layer 11 mlp.down_proj is 39× its peers"
    std::string detail = {};  ///< "RMS 0.81 against 0.021". It leaves out the shard. May be empty.
};

/// The figures of a checkpoint, as far as it has been read. It never changes, so threads share it.
struct CheckpointFigures {
    std::shared_ptr<const ModelMap> map;
    /// One for each of the map's tensors. Null if that has not been read.
    std::vector<std::shared_ptr<const TensorFigures>> tensors = {};
    /// One for each of the map's cells.
    std::vector<Figures> cells = {};
    /// For each of the map's modules: the median RMS of its cells that are read and not zero. NaN if there is none.
    std::vector<double> median_rms = {};
    std::vector<Anomaly> anomalies = {};  ///< The worst first.

    /// What a scan would still have to read, of all tensors and of the model's.
    std::int64_t unread_bytes = 0;
    std::int64_t unread_weight_bytes = 0;
    /// When the last of it was read. Nothing if none was.
    std::optional<std::chrono::system_clock::time_point> time = std::nullopt;
    /// Damage and wrong checksums that the reading met.
    std::vector<std::string> warnings = {};

    /// `map` is that of `tensors`, and `read` has an element for each.
    [[nodiscard]] static CheckpointFigures of(std::span<const Tensor> tensors, std::shared_ptr<const ModelMap> map,
                                              std::vector<std::shared_ptr<const TensorFigures>> read);

    [[nodiscard]] bool is_complete() const { return unread_bytes == 0; }
    /// The cell's RMS over the median of its module. NaN if either is unknown.
    [[nodiscard]] double ratio_of(std::size_t cell) const;
    /// The cell's part of each shard. Empty if it has not been read.
    [[nodiscard]] std::span<const PieceFigures> pieces_of(std::size_t cell) const;
    /// The shard that one of those lies in.
    [[nodiscard]] const Shard& shard_of(std::size_t cell, const PieceFigures& piece) const;
    /// The piece with the first NaN or infinity, or else that with the largest RMS, or the least. Null if it is unread.
    [[nodiscard]] const PieceFigures* worst_piece(std::size_t cell, bool is_too_small = false) const;
};

using SharedFigures = std::shared_ptr<const CheckpointFigures>;

/// "39×" or "1/20 of".
[[nodiscard]] std::string format_ratio(double ratio);

}  // namespace shardwright
