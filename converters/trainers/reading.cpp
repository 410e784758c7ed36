#include "converters/trainers/reading.h"

#include <atomic>
#include <set>

#include "converters/model/layout/bound_state.h"
#include "core/analysis/checks/finite_scan.h"
#include "core/analysis/expectation.h"
#include "core/analysis/file_checksums.h"
#include "core/base/error.h"
#include "core/checkpoint/listing.h"
#include "core/checkpoint/role.h"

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

class StepReader {
public:
    explicit StepReader(std::span<const Checkpoint> parts) : parts_(parts) {
        std::set<const TensorSource*> sources;
        for (const Checkpoint& part : parts) {
            for (const Tensor& tensor : part.tensors) {
                if (!sources.insert(tensor.source.get()).second) continue;
                const bool is_weight = &part == parts.data() && role_of(tensor) == Role::model;
                (is_weight ? weights_ : others_).add(tensor, part);
            }
        }
    }

    void read(const Engine& engine) {
        weights_.read("Checking weights", engine);
        others_.read("Checking state", engine);
        for (const Checkpoint& part : parts_) {
            engine.progress().throw_if_cancelled();
            list(part).checkpoint.require_sound();
            require_checksums(checksums_of(part, WhichFiles::all), engine);
        }
        is_complete_ = true;
    }

    [[nodiscard]] Coverage coverage() const {
        return {weights_.done, weights_.bytes, weights_.done + others_.done, weights_.bytes + others_.bytes,
                is_complete_};
    }

private:
    struct Batch {
        std::vector<TensorJob> jobs;
        std::vector<const Checkpoint*> holders;
        std::int64_t bytes = 0;
        std::atomic<std::int64_t> done = 0;

        void add(const Tensor& tensor, const Checkpoint& holder) {
            jobs.push_back({&tensor});
            holders.push_back(&holder);
            bytes += tensor.byte_count();
        }

        void read(const std::string& stage, const Engine& engine) {
            engine.run(stage, jobs, [&](const Tile& tile) {
                const Tensor& tensor = *jobs[tile.job].tensor;
                if (must_be_numbers(tensor)) {
                    const checks::FiniteScan found =
                        checks::screen(engine.device(), {tensor.dtype, tile.bytes.data()}, volume(tile.box.shape));
                    if (found.nans > 0 || (found.infinities > 0 && must_be_finite(tensor))) {
                        throw Error(ErrorKind::damaged,
                                    refusal("not-finite", "{}: '{}' holds {}.", holders[tile.job]->label, tensor.name,
                                            found.nans > 0 ? "NaN" : "numbers that are not finite")
                                        .about({tensor.name}));
                    }
                }
                done += std::ssize(tile.bytes);
            });
        }
    };

    std::span<const Checkpoint> parts_;
    Batch weights_;
    Batch others_;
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
    StepReader reader(parts);
    Progress& progress = reading.engine->progress();
    try {
        const Progress::TimeLimit limit(progress, reading.time_limit);
        reader.read(*reading.engine);
    } catch (const Error& error) {
        if (error.kind() != ErrorKind::cancelled) throw;
        progress.throw_if_cancelled();  // Otherwise the time is up.
    }
    return reader.coverage();
}

}  // namespace shardwright::runs
