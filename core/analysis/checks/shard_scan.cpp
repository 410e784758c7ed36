#include "core/analysis/checks/shard_scan.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/analysis/checks/finite_scan.h"
#include "core/analysis/hash.h"
#include "core/analysis/odd_shards.h"
#include "core/analysis/scan.h"
#include "core/base/error.h"
#include "core/checkpoint/tile_program.h"
#include "core/engine/bands.h"
#include "core/engine/device.h"
#include "core/engine/tile_part.h"
#include "core/tensor/index_at.h"

namespace shardwright::checks {
namespace {

bool has_floats(DType dtype) {
    return kind_of(component_of(dtype)) == NumberKind::floating;
}

/// The position of the first element that `kind` counts. There must be one.
std::int64_t first_of(std::int64_t FiniteScan::* kind, Elements elements, std::int64_t count) {
    std::int64_t position = 0;
    while (count > 1) {
        const std::int64_t half = count / 2;
        const bool is_ahead = screen(cpu_device(), elements.from(position), half).*kind == 0;
        position += is_ahead ? half : 0;
        count = is_ahead ? count - half : half;
    }
    return position;
}

/// Whether an element of a flat box whose index is a multiple of `alignment` is NaN.
bool has_aligned_nan(Elements elements, const Box& box, std::int64_t alignment) {
    for (std::int64_t i = (alignment - box.origin[0] % alignment) % alignment; i < box.shape[0]; i += alignment) {
        if (screen(cpu_device(), elements.from(i), 1).nans > 0) return true;
    }
    return false;
}

/// Why `box` of `tensor` cannot be read.
std::optional<Error> obstacle_in(const Tensor& tensor, const Box& box, const Progress& progress) {
    const Bands bands(box, 64 * kibibyte);
    TileReader reader;
    for (std::int64_t band = 0; band < bands.count(); ++band) {
        progress.throw_if_cancelled();
        try {
            std::ignore = reader.read(tensor, bands[band]);
        } catch (const Error& error) {
            return error;
        }
    }
    return std::nullopt;
}

/// The engine gives up a job whose twin it cannot plan for, but the job's own bytes are still to be looked at.
const Tensor* plannable(const Tensor* twin) {
    if (twin == nullptr || volume(twin->shape) == 0) return nullptr;
    try {
        std::ignore = twin->source->lower({Dims(twin->shape.size(), 0), Dims(twin->shape.size(), 1)});
        return twin;
    } catch (const Error&) {
        return nullptr;
    }
}

class SurveyTally final : public Tally {
public:
    SurveyTally(const Engine& engine, const ShardScanJob& job, ShardScan& result)
        : engine_(engine),
          job_(job),
          tensor_(*job.tensor),
          result_(result),
          map_(tensor_),
          blanks_(tensor_, job.expected) {
        shards_.resize(map_.shards().size());
        if (job.wants_hash) hash_.emplace();
    }

    void take(const Tile& tile) override {
        const std::byte* twin = differing_twin(tile);
        for (const ShardLookup::Part& part : map_.parts_of(tile.box)) {
            Findings found{.elements = volume(part.box.shape)};
            const bool is_screened = job_.wants_numbers && has_floats(tensor_.dtype) && !padding().covers(part.shard);
            if (is_screened || blanks_.is_interested()) {
                const std::byte* data = consecutive(engine_.device(), tile, part.box, width_of(tensor_.dtype));
                if (is_screened) screen_part({tensor_.dtype, data}, part.box, found);
                blanks_.take(part.shard, part.box, data);
            }
            if (twin != nullptr) found.survey.differences = differences_in(tile, part.box, twin);
            const std::scoped_lock lock(mutex_);
            shards_[part.shard].merge(std::move(found));
        }
        if (!hash_) return;
        const std::scoped_lock lock(mutex_);
        hash_->add(tile.bytes);
    }

    void finish(const std::string& unreadable) override {
        result_ = {{}, 0, 0, unreadable, twin_unreadable_, hash_ && unreadable.empty() ? hash_->finish() : ""};
        result_.blanks = blanks_.finish();
        const auto has_only_zeros = [](const Findings& found) { return found.numbers.peak == 0; };
        result_.status_of_infinities = job_.expected.status_of_infinities(std::ranges::all_of(shards_, has_only_zeros));
        if (job_.expected.has_like_shards()) flag_oddities();
        for (std::size_t i = 0; i < shards_.size(); ++i) {
            ShardSurvey& shard = shards_[i].survey;
            const Box& box = map_.shards()[i].box;
            shard.shard = i;
            shard.are_nans_doubtful = padding().is_hidden() && !shards_[i].has_aligned_nan;
            if (shards_[i].elements < volume(box.shape)) {
                shard.unreadable = obstacle_in(tensor_, box, engine_.progress());
            }
            result_.numbers += shards_[i].numbers.count;
            const bool has_occurrences = shard.nans.count + shard.infinities.count + shard.differences.count > 0;
            if (has_occurrences || !shard.oddity.empty() || shard.unreadable) {
                result_.shards.push_back(std::move(shard));
            }
        }
    }

private:
    struct Findings {
        std::int64_t elements = 0;
        FiniteScan numbers = {};
        ShardSurvey survey = {};
        bool has_aligned_nan = false;

        void merge(Findings other) {
            elements += other.elements;
            numbers.merge(other.numbers);
            survey.nans.merge(std::move(other.survey.nans));
            survey.infinities.merge(std::move(other.survey.infinities));
            survey.differences.merge(std::move(other.survey.differences));
            has_aligned_nan = has_aligned_nan || other.has_aligned_nan;
        }
    };

    [[nodiscard]] const Padding& padding() const { return job_.expected.padding; }

    /// The twin's bytes for the tile. Null if they are the same, or cannot be had.
    [[nodiscard]] const std::byte* differing_twin(const Tile& tile) {
        if (job_.twin == nullptr) return nullptr;
        try {
            const std::byte* twin = tile.second_reader.read(*job_.twin, tile.box).data();
            return std::memcmp(twin, tile.bytes.data(), tile.bytes.size()) == 0 ? nullptr : twin;
        } catch (const Error& error) {
            if (error.ends_the_run()) throw;
            const std::scoped_lock lock(mutex_);
            twin_unreadable_ = error.what();
            return nullptr;
        }
    }

    void screen_part(Elements elements, const Box& box, Findings& found) const {
        found.numbers = screen(engine_.device(), elements, found.elements);
        const auto occurrences = [&](std::int64_t FiniteScan::* kind) -> Occurrences {
            if (found.numbers.*kind == 0) return {};
            return {found.numbers.*kind, index_at(box, first_of(kind, elements, found.elements))};
        };
        found.survey.nans = occurrences(&FiniteScan::nans);
        found.survey.infinities = occurrences(&FiniteScan::infinities);
        found.has_aligned_nan =
            found.numbers.nans > 0 && padding().is_hidden() && has_aligned_nan(elements, box, padding().alignment);
    }

    [[nodiscard]] Occurrences differences_in(const Tile& tile, const Box& box, const std::byte* twin) const {
        const std::int64_t width = width_of(tensor_.dtype);
        const std::int64_t row = box.axes() == 0 ? 1 : box.shape.back();
        const Dims strides = c_strides(tile.box.shape);
        Occurrences differences;
        for (std::int64_t start = 0; start < volume(box.shape); start += row) {
            std::int64_t at = offset_of(index_at(box, start), tile.box.origin, strides) * width;
            for (std::int64_t i = 0; i < row; ++i, at += width) {
                if (std::memcmp(twin + at, tile.bytes.data() + at, width) == 0) continue;
                if (differences.count++ == 0) differences.first = index_at(box, start + i);
            }
        }
        return differences;
    }

    /// A shard with NaN or an infinity is reported for that, so it is not odd as well.
    void flag_oddities() {
        std::vector<ShardStatistics> shards;
        std::vector<std::size_t> numbers;
        for (std::size_t i = 0; i < shards_.size(); ++i) {
            const Statistics statistics = shards_[i].numbers.statistics(tensor_.dtype);
            if (statistics.count == 0 || statistics.non_finite() > 0) continue;
            shards.push_back({map_.shards()[i], statistics, {}});
            numbers.push_back(i);
        }
        if (shards.size() < 2) return;
        result_.compared_shards = shards.size();
        flag_odd_shards(shards, job_.expected);
        for (std::size_t i = 0; i < shards.size(); ++i) shards_[numbers[i]].survey.oddity = std::move(shards[i].oddity);
    }

    const Engine& engine_;
    const ShardScanJob& job_;
    const Tensor& tensor_;
    ShardScan& result_;
    ShardLookup map_;
    BlankFinder blanks_;
    std::mutex mutex_;
    std::vector<Findings> shards_;
    std::optional<Sha256> hash_;
    std::string twin_unreadable_;
};

}  // namespace

void Occurrences::merge(Occurrences other) {
    if (other.count > 0 && (count == 0 || other.first < first)) first = std::move(other.first);
    count += other.count;
}

std::vector<ShardScan> scan_shards(const Engine& engine, const std::string& stage, std::span<const ShardScanJob> jobs) {
    std::vector<TensorJob> streams;
    streams.reserve(jobs.size());
    for (const ShardScanJob& job : jobs) {
        streams.push_back({.tensor = job.tensor, .is_ordered = job.wants_hash, .twin = plannable(job.twin)});
    }
    std::vector<ShardScan> results(jobs.size());
    scan(engine, stage, streams,
         [&](std::size_t job) { return std::make_unique<SurveyTally>(engine, jobs[job], results[job]); });
    return results;
}

}  // namespace shardwright::checks
