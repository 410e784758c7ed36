#include "converters/trainers/reading.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "converters/formats/deepspeed/deepspeed.h"
#include "converters/model/layout/bound_state.h"
#include "core/analysis/checks/finite_scan.h"
#include "core/analysis/expectation.h"
#include "core/analysis/file_checksums.h"
#include "core/analysis/flaws.h"
#include "core/analysis/scan.h"
#include "core/base/error.h"
#include "core/checkpoint/listing.h"
#include "core/checkpoint/role.h"
#include "core/engine/tile_part.h"

namespace shardwright::runs {
namespace {

/// Masks and other buffers may be infinite.
bool must_be_finite(const Tensor& tensor) {
    const Expectation expected = expectation_of(tensor, {});
    return expected.is_parameter && expected.infinity == CheckStatus::fail;
}

/// A metric may be NaN, and a flat optimizer buffer has padding that nothing initialises.
bool must_be_numbers(const Tensor& tensor) {
    if (kind_of(tensor.dtype) != NumberKind::floating) return false;
    const Role role = role_of(tensor);
    if (role == Role::optimizer) return layout_dependence_of(tensor.name) != LayoutDependence::flat_optimizer;
    return role == Role::model && (volume(tensor.shape) > 1 || must_be_finite(tensor));
}

/// Looks at one tensor's tiles as they pass, from any thread.
class TensorWatch {
public:
    TensorWatch(const Tensor& tensor, const Checkpoint& holder, const ModelFacts& facts)
        : tensor_(tensor), holder_(holder), facts_(facts) {}

    void take(const Tile& tile, const Device& device) {
        if (must_be_numbers(tensor_)) require_numbers(tile, device);
        std::call_once(has_begun_, [&] { blanks_ = std::make_unique<Blanks>(tensor_, facts_); });
        if (blanks_->finder.is_interested()) {
            for (const ShardLookup::Part& part : blanks_->shards.parts_of(tile.box)) {
                blanks_->finder.take(part.shard, part.box,
                                     consecutive(device, tile, part.box, width_of(tensor_.dtype)));
            }
        }
        const std::int64_t done = done_ += std::ssize(tile.bytes);
        if (done < tensor_.byte_count()) return;
        flaws_ = blanks_->finder.finish();
        blanks_.reset();
    }

    [[nodiscard]] const Tensor& tensor() const { return tensor_; }
    [[nodiscard]] std::int64_t done() const { return done_; }
    /// None until all of it is read.
    [[nodiscard]] const std::vector<Flaw>& flaws() const { return flaws_; }

private:
    struct Blanks {
        Blanks(const Tensor& tensor, const ModelFacts& facts)
            : expected(expectation_of(tensor, facts)), shards(tensor), finder(tensor, expected) {}

        Expectation expected;
        ShardLookup shards;
        BlankFinder finder;
    };

    void require_numbers(const Tile& tile, const Device& device) const {
        const checks::FiniteScan found =
            checks::screen(device, {tensor_.dtype, tile.bytes.data()}, volume(tile.box.shape));
        if (found.nans == 0 && (found.infinities == 0 || !must_be_finite(tensor_))) return;
        throw Error(ErrorKind::damaged, refusal("not-finite", "{}: '{}' holds {}.", holder_.label, tensor_.name,
                                                found.nans > 0 ? "NaN" : "numbers that are not finite")
                                            .about({tensor_.name}));
    }

    const Tensor& tensor_;
    const Checkpoint& holder_;
    const ModelFacts& facts_;
    std::once_flag has_begun_;
    std::unique_ptr<Blanks> blanks_;
    std::atomic<std::int64_t> done_ = 0;
    std::vector<Flaw> flaws_;
};

class StepReader {
public:
    StepReader(std::span<const Checkpoint> parts, const Reading& reading) : parts_(parts) {
        for (const Checkpoint& part : parts) {
            const ModelFacts& facts =
                facts_.emplace_back(reading.facts_of != nullptr ? reading.facts_of(part) : ModelFacts());
            for (const Tensor& tensor : part.tensors) {
                const TensorWatch*& watch = by_source_[tensor.source.get()];
                const bool is_weight = &part == parts.data() && role_of(tensor) == Role::model;
                if (watch == nullptr) watch = &(is_weight ? weights_ : others_).emplace_back(tensor, part, facts);
            }
        }
    }

    void read(const Engine& engine) {
        read(weights_, "Checking weights", engine);
        refuse_blanks();
        read(others_, "Checking state", engine);
        for (const Checkpoint& part : parts_) {
            engine.progress().throw_if_cancelled();
            Checkpoint listed = list(part).checkpoint;
            listed.require_sound();
            deepspeed::add_unlisted_checksums(listed);
            require_checksums(checksums_of(listed, WhichFiles::all), engine);
        }
        is_complete_ = true;
    }

    /// Throws for a weight that `validate` would fail as zero-filled or subnormal.
    void refuse_blanks() const {
        for (const Checkpoint& part : parts_) {
            std::vector<std::vector<Flaw>> flaws;
            bool is_all_read = true;
            for (const Tensor& tensor : part.tensors) {
                const TensorWatch& watch = *by_source_.at(tensor.source.get());
                flaws.push_back(watch.flaws());
                is_all_read = is_all_read && (watch.done() == tensor.byte_count() || role_of(tensor) != Role::model);
            }
            excuse_fresh_weights(part.tensors, flaws);
            for (std::size_t i = 0; i < flaws.size(); ++i) {
                const auto fault = std::ranges::find_if(flaws[i], [&](const Flaw& flaw) {
                    // What has not been read might have excused it.
                    return flaw.status == CheckStatus::fail &&
                           (is_all_read || (!flaw.may_be_fresh && !flaw.may_be_padding));
                });
                if (fault == flaws[i].end()) continue;
                const std::string& name = part.tensors[i].name;
                throw Error(ErrorKind::damaged, refusal("blank-weight", "{}: {}'{}' {}.", part.label,
                                                        fault->shard ? "a shard of " : "", name, fault->text)
                                                    .about({name}));
            }
        }
    }

    [[nodiscard]] Coverage coverage() const {
        Coverage found{.is_complete = is_complete_};
        for (const auto* batch : {&weights_, &others_}) {
            found.weights_read = found.read;
            found.weights = found.total;
            for (const TensorWatch& watch : *batch) {
                found.read += watch.done();
                found.total += watch.tensor().byte_count();
            }
        }
        return found;
    }

private:
    static void read(std::deque<TensorWatch>& batch, const std::string& stage, const Engine& engine) {
        std::vector<TensorJob> jobs;
        jobs.reserve(batch.size());
        for (const TensorWatch& watch : batch) jobs.push_back({&watch.tensor()});
        engine.run(stage, jobs, [&](const Tile& tile) { batch[tile.job].take(tile, engine.device()); });
    }

    std::span<const Checkpoint> parts_;
    std::deque<ModelFacts> facts_;
    std::deque<TensorWatch> weights_;
    std::deque<TensorWatch> others_;
    std::map<const TensorSource*, const TensorWatch*> by_source_;
    bool is_complete_ = false;
};

}  // namespace

std::string Coverage::describe() const {
    if (is_complete) {
        return fmt::format("All {} of its tensors were read: no checksum is wrong, and no weight is NaN.",
                           format_bytes(total));
    }
    if (read == total) {
        return fmt::format(
            "All {} of its tensors were read and are sound; its values and its manifest's hashes were "
            "not all checked in time.",
            format_bytes(total));
    }
    const std::string of_weights =
        weights_read == weights
            ? fmt::format("all {} of its weights", format_bytes(weights))
            : fmt::format("{} of its {} of weights", format_bytes(weights_read), format_bytes(weights));
    return fmt::format("There was time to read {}, and {} of its {} of other state. The rest is unchecked.", of_weights,
                       format_bytes(read - weights_read), format_bytes(total - weights));
}

Coverage read_step(std::span<const Checkpoint> parts, const Reading& reading) {
    StepReader reader(parts, reading);
    Progress& progress = reading.engine->progress();
    try {
        const Progress::TimeLimit limit(progress, reading.time_limit);
        reader.read(*reading.engine);
    } catch (const Error& error) {
        if (error.kind() != ErrorKind::cancelled) throw;
        progress.throw_if_cancelled();  // Otherwise the time is up.
    }
    reader.refuse_blanks();
    return reader.coverage();
}

}  // namespace shardwright::runs
