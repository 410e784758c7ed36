#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/analysis/plane.h"
#include "core/base/progress.h"
#include "core/checkpoint/entry.h"

namespace shardwright {

/// An area of a plane as a grid of cells. Each cell stands for a block of elements and shows the most striking one: a
/// NaN, or else the largest in magnitude. An average would hide just what one looks for.
///
/// A complex element counts as its magnitude, and a packed one as its byte.
struct Picture {
    struct Cell {
        double value = 0;
        /// Of the element that has this value; of several, the first. -1 if none was read.
        std::int64_t row = -1;
        std::int64_t column = -1;
    };

    Box area = Box::whole({0, 0});
    Dims block = {1, 1};  ///< The rows and columns in a cell. The last cells may have fewer.
    Dims grid = {0, 0};   ///< The cells down and across.
    std::vector<Cell> cells = {};
    /// False for a sketch, in which each cell has seen only some of its elements.
    bool is_exact = true;
    /// If some of the shards could not be read: why, for one of them. The cells know only the others.
    std::string unreadable = {};

    /// The cell that stands for an element, or null outside the area.
    [[nodiscard]] const Cell* cell_at(std::int64_t row, std::int64_t column) const;
    [[nodiscard]] double largest_finite() const;
};

struct PictureRequest {
    Tensor tensor;
    /// If set, the picture is of `tensor` less this. Elements that are equal, or both NaN, give 0.
    std::optional<Tensor> baseline;
    Plane plane;
    Box area;         ///< It must lie in both tensors.
    Dims most_cells;  ///< Down and across.
};

/// As those of an engine. 0 sets none.
struct PictureLimits {
    int threads = 0;
    std::int64_t memory = 0;  ///< For all buffers together. The picture itself is none of them.
};

/// Whether a sketch would be ready much sooner than the exact picture. This may read a header.
[[nodiscard]] bool is_worth_sketching(const PictureRequest& request);

/// Reads about one row of each cell.
[[nodiscard]] Picture sketch_picture(const PictureRequest& request, Progress& progress);

/// Reads all of the area and nothing else, so stored checksums are not checked. Lost shards are left out,
/// unless nothing else is there or the picture is a difference.
[[nodiscard]] Picture exact_picture(const PictureRequest& request, Progress& progress,
                                    const PictureLimits& limits = {});

/// `picture` with neighbouring cells joined, so that it has at most `most_cells` down and across.
[[nodiscard]] Picture coarsened(const Picture& picture, const Dims& most_cells);

/// Makes the exact picture of elements that are being read for another purpose. It takes no baseline.
class PictureCollector {
public:
    explicit PictureCollector(PictureRequest request);
    ~PictureCollector();

    /// From any thread. `box` is of the tensor, and lies in the request's area.
    void add(const Box& box, const std::byte* elements);
    [[nodiscard]] Picture result() const;

private:
    struct Lanes;

    PictureRequest request_;
    std::unique_ptr<Lanes> lanes_;
};

}  // namespace shardwright
