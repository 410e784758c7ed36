#include "core/analysis/picture.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <mutex>

#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/base/units.h"
#include "core/engine/bands.h"
#include "core/engine/tile_reader.h"
#include "core/tensor/cast.h"
#include "core/tensor/element.h"

namespace shardwright {
namespace {

constexpr std::int64_t band_elements = 128 * kibibyte;
constexpr std::int64_t large_band_elements = mebibyte;
/// Elements are widened to doubles so many at a time, which stay in the cache.
constexpr std::int64_t run_elements = 2 * kibibyte;
constexpr std::int64_t least_sketched_elements = 2 * mebibyte;
/// A sketch reads rows up to this length whole, and of longer ones the start of each cell.
constexpr std::int64_t longest_sketched_row = 32 * kibibyte;
constexpr std::int64_t sketched_run = 64;
/// More would not be faster than the disk, and several pictures are made at once.
constexpr int most_threads = 4;

/// Orders numbers by magnitude, with infinity and then NaN on top.
std::uint64_t prominence(double value) {
    return std::bit_cast<std::uint64_t>(std::abs(value));
}

void offer(Picture::Cell& cell, const Picture::Cell& rival) {
    const std::uint64_t held = prominence(cell.value);
    const std::uint64_t offered = prominence(rival.value);
    const bool is_earlier = std::pair(rival.row, rival.column) < std::pair(cell.row, cell.column);
    if (cell.row < 0 || offered > held || (offered == held && is_earlier)) cell = rival;
}

struct AsDouble {
    double operator()(const std::complex<double>& number) const { return std::abs(number); }
    double operator()(auto number) const { return static_cast<double>(number); }
};

void widen(DType dtype, const std::byte* bytes, std::span<double> numbers) {
    if (kind_of(dtype) == NumberKind::floating) {
        cast_floats(dtype, DType::float64, bytes, std::as_writable_bytes(numbers).data(), std::ssize(numbers));
        return;
    }
    for (double& number : numbers) {
        number = std::visit(AsDouble(), element_at(dtype, bytes));
        bytes += width_of(dtype);
    }
}

bool tells_of_loss(const Error& error) {
    return error.kind() == ErrorKind::damaged || error.kind() == ErrorKind::not_found;
}

AccessPattern pattern_of(const Tensor& tensor) {
    try {
        return tensor.source->access_pattern();
    } catch (const Error& error) {
        if (!tells_of_loss(error)) throw;
        return {};  // The shard that tells it is lost, but others may not be.
    }
}

AccessPattern pattern_of(const PictureRequest& request) {
    const AccessPattern own = pattern_of(request.tensor);
    const AccessPattern other = request.baseline ? pattern_of(*request.baseline) : own;
    return {own.wants_large_tiles || other.wants_large_tiles, own.is_sequential || other.is_sequential};
}

struct Workload {
    std::int64_t threads;
    std::int64_t band_elements;
};

/// Where memory is short there are fewer threads, and then smaller bands.
Workload workload_for(const PictureRequest& request, std::int64_t cells, const PictureLimits& limits) {
    const AccessPattern pattern = pattern_of(request);
    Workload workload{
        pattern.is_sequential ? 1 : std::min(limits.threads > 0 ? limits.threads : available_cores(), most_threads),
        pattern.wants_large_tiles ? large_band_elements : band_elements};
    if (limits.memory == 0) return workload;
    // A source may widen its elements on the way.
    const auto bytes_of = [](const Tensor& tensor) {
        return TileReader::buffer_count * std::max<std::int64_t>(width_of(tensor.dtype), sizeof(double));
    };
    const std::int64_t per_element = bytes_of(request.tensor) + (request.baseline ? bytes_of(*request.baseline) : 0);
    const std::int64_t per_thread = workload.band_elements * per_element + cells * std::int64_t{sizeof(Picture::Cell)};
    workload.threads = std::clamp<std::int64_t>(limits.memory / per_thread, 1, workload.threads);
    workload.band_elements = std::clamp<std::int64_t>(limits.memory / per_element, 1, workload.band_elements);
    return workload;
}

Picture blank_picture(const PictureRequest& request) {
    Picture picture{request.area};
    if (volume(request.plane.box_of(request.area).shape) == 0) return picture;
    for (const std::size_t axis : {0U, 1U}) {
        picture.block[axis] = divide_up(request.area.shape[axis], std::max<std::int64_t>(request.most_cells[axis], 1));
        picture.grid[axis] = divide_up(request.area.shape[axis], picture.block[axis]);
    }
    picture.cells.resize(volume(picture.grid));
    return picture;
}

void merge_into(Picture& picture, const Picture& part) {
    if (picture.unreadable.empty()) picture.unreadable = part.unreadable;
    for (std::size_t i = 0; i < picture.cells.size(); ++i) {
        if (part.cells[i].row >= 0) offer(picture.cells[i], part.cells[i]);
    }
}

Picture unless_all_lost(Picture picture) {
    if (!picture.unreadable.empty() &&
        std::ranges::all_of(picture.cells, [](const auto& cell) { return cell.row < 0; })) {
        throw Error(ErrorKind::damaged, "{}", picture.unreadable);
    }
    return picture;
}

/// Reads parts of the area into a picture of its own. Each thread has one.
class Pooler {
public:
    explicit Pooler(const PictureRequest& request) : request_(request), picture_(blank_picture(request)) {}

    [[nodiscard]] Picture& picture() { return picture_; }

    void add(const Box& part) {
        if (try_to_read(part)) return;
        const Box box = request_.plane.box_of(part);
        for (const Shard& shard : request_.tensor.source->shards()) {
            if (!lies_inside(shard.box, request_.tensor.shape)) continue;
            if (const auto common = intersect(shard.box, box)) try_to_read(request_.plane.area_of(*common));
        }
    }

    /// `other` holds the baseline's elements, if there is one.
    void take(const Box& part, const std::byte* own, const std::byte* other) {
        for (std::int64_t row = 0; row < part.shape[0]; ++row) {
            for (std::int64_t column = 0; column < part.shape[1]; column += run_elements) {
                const std::int64_t first = row * part.shape[1] + column;
                const std::span<double> run = std::span(run_).first(std::min(run_elements, part.shape[1] - column));
                widen(request_.tensor.dtype, own + first * width_of(request_.tensor.dtype), run);
                if (request_.baseline) {
                    subtract(request_.baseline->dtype, other + first * width_of(request_.baseline->dtype), run);
                }
                pool(run, part.origin[0] + row, part.origin[1] + column);
            }
        }
    }

private:
    bool try_to_read(const Box& part) {
        try {
            read(part);
            return true;
        } catch (const Error& error) {
            if (!tells_of_loss(error) || request_.baseline) throw;
            if (picture_.unreadable.empty()) picture_.unreadable = error.what();
            return false;
        }
    }

    void read(const Box& part) {
        const Box box = request_.plane.box_of(part);
        const std::byte* own = reader_.read(request_.tensor, box).data();
        const std::byte* other = request_.baseline ? baseline_reader_.read(*request_.baseline, box).data() : nullptr;
        take(part, own, other);
    }

    void subtract(DType dtype, const std::byte* bytes, std::span<double> run) {
        widen(dtype, bytes, std::span(baseline_run_).first(run.size()));
        for (std::size_t i = 0; i < run.size(); ++i) {
            const double base = baseline_run_[i];
            run[i] = run[i] == base || (std::isnan(run[i]) && std::isnan(base)) ? 0 : run[i] - base;
        }
    }

    void pool(std::span<const double> run, std::int64_t row, std::int64_t column) {
        const std::int64_t left = column - picture_.area.origin[1];
        Picture::Cell* cell = &picture_.cells[(row - picture_.area.origin[0]) / picture_.block[0] * picture_.grid[1] +
                                              left / picture_.block[1]];
        std::int64_t room = picture_.block[1] - left % picture_.block[1];
        for (std::int64_t start = 0; start < std::ssize(run); start += room, room = picture_.block[1], ++cell) {
            const auto part = run.subspan(start, std::min(room, std::ssize(run) - start));
            std::uint64_t most = 0;
            for (const double number : part) most = std::max(most, prominence(number));
            if (cell->row >= 0 && most < prominence(cell->value)) continue;
            const auto found = std::ranges::find(part, most, prominence);
            offer(*cell, {*found, row, column + start + (found - part.begin())});
        }
    }

    const PictureRequest& request_;
    Picture picture_;
    TileReader reader_;
    TileReader baseline_reader_;
    std::vector<double> run_ = std::vector<double>(run_elements);
    std::vector<double> baseline_run_ = std::vector<double>(run_elements);
};

}  // namespace

const Picture::Cell* Picture::cell_at(std::int64_t row, std::int64_t column) const {
    if (cells.empty() || !intersect(area, {{row, column}, {1, 1}})) return nullptr;
    return &cells[(row - area.origin[0]) / block[0] * grid[1] + (column - area.origin[1]) / block[1]];
}

double Picture::largest_finite() const {
    double largest = 0;
    for (const Cell& cell : cells) {
        if (std::isfinite(cell.value)) largest = std::max(largest, std::abs(cell.value));
    }
    return largest;
}

bool is_worth_sketching(const PictureRequest& request) {
    const AccessPattern pattern = pattern_of(request);
    return volume(request.area.shape) >= least_sketched_elements && !pattern.wants_large_tiles &&
           !pattern.is_sequential;
}

Picture sketch_picture(const PictureRequest& request, Progress& progress) {
    Pooler pooler(request);
    Picture& picture = pooler.picture();
    picture.is_exact = false;
    const Box& area = request.area;
    const bool is_long = area.shape[1] > longest_sketched_row;
    const std::int64_t stride = is_long ? picture.block[1] : area.shape[1];
    const std::int64_t length = is_long ? std::min(stride, sketched_run) : stride;
    for (std::int64_t line = 0; line < picture.grid[0]; ++line) {
        progress.throw_if_cancelled();
        for (std::int64_t column = area.origin[1]; column < area.end(1); column += stride) {
            pooler.add(
                {{area.origin[0] + line * picture.block[0], column}, {1, std::min(length, area.end(1) - column)}});
        }
    }
    return unless_all_lost(std::move(picture));
}

Picture exact_picture(const PictureRequest& request, Progress& progress, const PictureLimits& limits) {
    Picture picture = blank_picture(request);
    if (picture.cells.empty()) return picture;
    const Workload workload = workload_for(request, std::ssize(picture.cells), limits);
    const Bands bands(request.area, workload.band_elements);
    const auto threads = static_cast<int>(std::min(workload.threads, bands.count()));
    progress.begin("Reading", volume(request.area.shape) * width_of(request.tensor.dtype));

    std::atomic<std::int64_t> next = 0;
    std::mutex mutex;
    run_on_threads(threads, [&](const std::atomic<bool>& has_failed) {
        Pooler pooler(request);
        for (std::int64_t band = next++; band < bands.count() && !has_failed; band = next++) {
            progress.throw_if_cancelled();
            pooler.add(bands[band]);
            progress.advance(volume(bands[band].shape) * width_of(request.tensor.dtype));
        }
        const std::scoped_lock lock(mutex);
        merge_into(picture, pooler.picture());
    });
    return unless_all_lost(std::move(picture));
}

Picture coarsened(const Picture& picture, const Dims& room) {
    if (picture.cells.empty()) return picture;
    Picture result{.area = picture.area, .is_exact = picture.is_exact, .unreadable = picture.unreadable};
    Dims joined(2);
    for (const std::size_t axis : {0U, 1U}) {
        joined[axis] = divide_up(picture.grid[axis], std::max<std::int64_t>(room[axis], 1));
        result.block[axis] = picture.block[axis] * joined[axis];
        result.grid[axis] = divide_up(picture.grid[axis], joined[axis]);
    }
    result.cells.resize(volume(result.grid));
    for (std::int64_t i = 0; i < std::ssize(picture.cells); ++i) {
        const std::int64_t cell = i / picture.grid[1] / joined[0] * result.grid[1] + i % picture.grid[1] / joined[1];
        if (picture.cells[i].row >= 0) offer(result.cells[cell], picture.cells[i]);
    }
    return result;
}

/// A few poolers serve any number of threads, since each has a picture of its own.
struct PictureCollector::Lanes {
    std::array<std::mutex, most_threads> mutexes;
    std::array<std::unique_ptr<Pooler>, most_threads> poolers;
    std::atomic<std::size_t> next = 0;
};

PictureCollector::PictureCollector(PictureRequest request)
    : request_(std::move(request)), lanes_(std::make_unique<Lanes>()) {}

PictureCollector::~PictureCollector() = default;

void PictureCollector::add(const Box& box, const std::byte* elements) {
    // The first that is free, so that there are no more poolers than threads.
    std::size_t lane = 0;
    while (lane < most_threads && !lanes_->mutexes[lane].try_lock()) ++lane;
    if (lane == most_threads) {
        lane = lanes_->next++ % most_threads;
        lanes_->mutexes[lane].lock();
    }
    const std::scoped_lock lock(std::adopt_lock, lanes_->mutexes[lane]);
    if (!lanes_->poolers[lane]) lanes_->poolers[lane] = std::make_unique<Pooler>(request_);
    lanes_->poolers[lane]->take(request_.plane.area_of(box), elements, nullptr);
}

Picture PictureCollector::result() const {
    Picture picture = blank_picture(request_);
    for (const std::unique_ptr<Pooler>& pooler : lanes_->poolers) {
        if (pooler) merge_into(picture, pooler->picture());
    }
    return picture;
}

}  // namespace shardwright
