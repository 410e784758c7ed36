#include "core/analysis/checks/byte_checks.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/analysis/checks/file_finder.h"
#include "core/analysis/checks/replica_check.h"
#include "core/analysis/odd_shards.h"
#include "core/base/error.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::checks {
namespace {

/// A hole in a tensor, as a lost rank leaves in every one, must not keep the other ranks' shards from being read.
Checkpoint with_remains(Checkpoint checkpoint) {
    for (Tensor& tensor : checkpoint.tensors) {
        const auto* stored = dynamic_cast<const StoredTensor*>(tensor.source.get());
        if (auto remains = stored != nullptr ? stored->remains() : nullptr) tensor.source = std::move(remains);
    }
    return checkpoint;
}

class ByteChecker {
public:
    ByteChecker(const Checkpoint& checkpoint, const ByteCheckOptions& options, EngineOptions engine, Progress& progress)
        : checkpoint_(checkpoint), options_(options), engine_(listening(std::move(engine)), progress) {
        for (const Damage& damage : checkpoint.damage) lost_.insert(damage.names.begin(), damage.names.end());
    }

    std::vector<Check> run() && {
        read_tensors();
        read_items();
        for (std::size_t i = 0; i < scans_.size(); ++i) collect(checkpoint_.tensors[i], *scans_[i]);
        Check replicas = check_replicas(options_.stored, options_.differing_copies, engine_, audit_);
        std::vector<Check> checks;
        checks.push_back(readable());
        checks.push_back(std::move(audit_).result(bytes_read_ == 0 ? "No tensor has bytes that can be read"
                                                                   : options_.why_no_checksums));
        checks.push_back(nan());
        checks.push_back(numbers_check("infinities", std::move(infinities_), CheckStatus::warn, "Infinities"));
        checks.push_back(odd_shards());
        checks.push_back(std::move(replicas));
        if (options_.against != nullptr) {
            checks.push_back(options_.against->check(checkpoint_, scans_, std::move(faults_of_reference_)));
        }
        return checks;
    }

private:
    EngineOptions listening(EngineOptions engine) {
        engine.on_wrong_checksum = [this](const std::string& name, const Error& cause) {
            if (options_.against != nullptr && options_.against->owns(name)) {
                faults_of_reference_.push_back({cause.what(), name});
            } else {
                audit_.note_wrong(name, cause.what());
            }
        };
        return engine;
    }

    /// Tied tensors share a job, unless each has a twin of its own.
    void read_tensors() {
        std::vector<ShardScanJob> jobs;
        std::vector<std::size_t> job_of_tensor;
        std::vector<const Tensor*> tensors;
        std::map<std::tuple<const TensorSource*, const TensorSource*, bool>, std::size_t> known;
        for (const Tensor& tensor : checkpoint_.tensors) {
            ShardScanJob job{.tensor = &tensor, .true_rows = true_rows_in(options_.true_rows, tensor)};
            if (options_.padding_of != nullptr) job.padding = options_.padding_of(tensor);
            if (options_.against != nullptr) options_.against->prepare(job);
            const TensorSource* twin = job.twin != nullptr ? job.twin->source.get() : nullptr;
            const auto [number, is_new] = known.try_emplace({tensor.source.get(), twin, job.wants_hash}, jobs.size());
            if (is_new) jobs.push_back(std::move(job));
            job_of_tensor.push_back(number->second);
            tensors.push_back(&tensor);
        }
        results_ = scan_shards(engine_, "Checking", jobs);
        for (const std::size_t job : job_of_tensor) scans_.push_back(&results_[job]);
        audit_.account_for(tensors, engine_);
    }

    /// Loading a value checks its pickle. The storages of tensors inside objects are checked here.
    void read_items() {
        std::optional<FileFinder> finder;
        for (const Item& item : checkpoint_.items) {
            engine_.progress().throw_if_cancelled();
            if (lost_.contains(item.name)) continue;
            try {
                const Value value = item.load();
                for (const ValueRef blob : blobs_in(value)) audit_.verify(blob.as_blob(), item.name);
            } catch (const Error& error) {
                if (!finder) finder.emplace(checkpoint_);
                for (Finding& finding : finder->findings_of(Damage::of(error, {item.name})))
                    fail(std::move(finding), error);
            }
        }
    }

    /// Containers verify some checksums as they decode, and then a wrong one ends the read.
    void fail(Finding finding, const Error& cause) {
        if (cause.has("wrong-checksum")) {
            audit_.add(std::move(finding));
        } else {
            unreadable_.push_back(std::move(finding));
        }
    }

    void collect(const Tensor& tensor, const ShardScan& scan_shards) {
        numbers_ += scan_shards.numbers;
        compared_shards_ += scan_shards.compared_shards;
        bytes_read_ += scan_shards.unreadable.empty() ? tensor.byte_count() : 0;
        is_complete_ = is_complete_ && scan_shards.unreadable.empty();
        for (const ShardSurvey& part : scan_shards.shards) collect(tensor, tensor.source->shards()[part.shard], part);
        const auto is_lost = [](const ShardSurvey& part) { return part.unreadable.has_value(); };
        if (!scan_shards.unreadable.empty() && std::ranges::none_of(scan_shards.shards, is_lost) &&
            !lost_.contains(tensor.name)) {
            unreadable_.push_back(finding_about(tensor, scan_shards.unreadable));
        }
    }

    void collect(const Tensor& tensor, const Shard& shard, const ShardSurvey& part) {
        const std::string where = shard.box.shape == tensor.shape ? "it" : "the shard " + format_box(shard.box);
        const auto add = [&](std::vector<Finding>& to, const Occurrences& found, const char* noun, const char* remark) {
            if (found.count == 0) return;
            const std::string message = fmt::format("{} holds {}{}", where, counted(found.count, noun), remark);
            to.emplace_back(finding_in(shard, tensor.name, message)).index = found.first;
        };
        add(nans_, part.nans, "NaN", part.are_nans_doubtful ? ", perhaps only in its uninitialised padding" : "");
        has_certain_nan_ = has_certain_nan_ || (part.nans.count > 0 && !part.are_nans_doubtful);
        add(infinities_, part.infinities, "infinite value", "");
        if (!part.oddity.empty()) odd_.push_back(finding_in(shard, tensor.name, where + " " + part.oddity));
        if (part.unreadable && !is_known_loss(tensor, shard, *part.unreadable)) {
            fail(finding_in(shard, tensor.name, part.unreadable->what()), *part.unreadable);
        }
    }

    /// Whether the index has told already why `shard` cannot be read: for a fault of its file, or of the whole tensor.
    [[nodiscard]] bool is_known_loss(const Tensor& tensor, const Shard& shard, const Error& cause) const {
        const auto has_file = [&](const std::vector<std::string>& files) {
            return std::ranges::any_of(files, [&](const std::string& label) { return is_within(label, *shard.file); });
        };
        return lost_.contains(tensor.name) &&
               (!has_file(cause.place().files) || std::ranges::any_of(checkpoint_.damage, has_file, &Damage::files));
    }

    [[nodiscard]] bool has_read_all() const { return is_complete_ && lost_.empty(); }

    Check readable() {
        if (unreadable_.empty() && !has_read_all()) {
            return skipped("readable", "What the other checks have not found lost can be read");
        }
        std::string if_any = "Cannot read " + extent_of(unreadable_);
        return verdict("readable", std::move(unreadable_), CheckStatus::fail,
                       fmt::format("Read {} in {}, and {}", format_bytes(bytes_read_), counted(scans_.size(), "tensor"),
                                   counted(checkpoint_.items.size(), "value")),
                       std::move(if_any));
    }

    Check numbers_check(std::string name, std::vector<Finding> findings, CheckStatus severity, const char* what) const {
        if (numbers_ == 0) return skipped(std::move(name), "No floating-point number was read");
        std::string if_any = fmt::format("{} in {}", what, extent_of(findings));
        return verdict(
            std::move(name), std::move(findings), severity,
            fmt::format("None among {}{}", counted(numbers_, "number"), has_read_all() ? "" : " that could be read"),
            std::move(if_any));
    }

    Check nan() {
        return numbers_check("nan", std::move(nans_), has_certain_nan_ ? CheckStatus::fail : CheckStatus::warn, "NaN");
    }

    Check odd_shards() {
        if (compared_shards_ == 0) return skipped("odd-shards", "No tensor has two shards of finite floats to compare");
        std::string if_any = "Shards unlike the others in " + extent_of(odd_);
        return verdict("odd-shards", std::move(odd_), CheckStatus::warn,
                       fmt::format("None of {} is unlike its tensor's others", counted(compared_shards_, "shard")),
                       std::move(if_any));
    }

    const Checkpoint& checkpoint_;
    const ByteCheckOptions& options_;
    Engine engine_;
    std::set<std::string_view> lost_;
    ChecksumAudit audit_;

    std::vector<ShardScan> results_;
    std::vector<const ShardScan*> scans_;  ///< For each tensor.
    std::int64_t numbers_ = 0;
    std::int64_t bytes_read_ = 0;
    std::size_t compared_shards_ = 0;
    bool is_complete_ = true;
    bool has_certain_nan_ = false;

    std::vector<Finding> unreadable_;
    std::vector<Finding> nans_;
    std::vector<Finding> infinities_;
    std::vector<Finding> odd_;
    std::vector<Finding> faults_of_reference_;
};

}  // namespace

std::span<const std::string_view> byte_check_names() {
    static constexpr auto names =
        std::to_array<std::string_view>({"readable", "checksums", "nan", "infinities", "odd-shards", "replicas"});
    return names;
}

std::vector<Check> check_bytes(Checkpoint checkpoint, const ByteCheckOptions& options, EngineOptions engine,
                               Progress& progress) {
    return ByteChecker(with_remains(std::move(checkpoint)), options, std::move(engine), progress).run();
}

}  // namespace shardwright::checks
