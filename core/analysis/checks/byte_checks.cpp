#include "core/analysis/checks/byte_checks.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/analysis/checks/file_finder.h"
#include "core/analysis/checks/replica_check.h"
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

std::string subject_of(const Tensor& tensor, const Shard& shard) {
    return shard.box.shape == tensor.shape ? "it" : "the shard " + format_box(shard.box);
}

/// The findings of a check that fails for some and warns of others.
struct Graded {
    std::vector<Finding> findings;
    CheckStatus status = CheckStatus::warn;

    void add(Finding finding, CheckStatus its_status) {
        if (its_status == CheckStatus::fail) status = its_status;
        if (its_status != CheckStatus::pass) findings.push_back(std::move(finding));
    }
};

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
        collect_blanks();
        Check replicas = check_replicas(options_.stored, options_.differing_copies, engine_, audit_);
        std::vector<Check> checks;
        checks.push_back(readable());
        checks.push_back(std::move(audit_).result(bytes_read_ == 0 ? "No tensor has bytes that can be read"
                                                                   : options_.why_no_checksums));
        checks.push_back(numbers_check("nan", std::move(nans_), "NaN", none_among_numbers()));
        checks.push_back(infinities());
        checks.push_back(zeros());
        checks.push_back(numbers_check("subnormals", std::move(subnormals_), "Stretches of subnormals",
                                       "No weight has a stretch of them"));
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
            ShardScanJob job{.tensor = &tensor, .expected = expectation_of(tensor, options_.facts)};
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
                for (Finding& finding : finder->findings_of(Damage::of(error, {item.name}))) {
                    fail(std::move(finding), error);
                }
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

    void collect(const Tensor& tensor, const ShardScan& scan) {
        numbers_ += scan.numbers;
        compared_shards_ += scan.compared_shards;
        bytes_read_ += scan.unreadable.empty() ? tensor.byte_count() : 0;
        is_complete_ = is_complete_ && scan.unreadable.empty();
        for (const ShardSurvey& part : scan.shards) collect(tensor, part, scan.status_of_infinities);
        const auto is_lost = [](const ShardSurvey& part) { return part.unreadable.has_value(); };
        if (!scan.unreadable.empty() && std::ranges::none_of(scan.shards, is_lost) && !lost_.contains(tensor.name)) {
            unreadable_.push_back(finding_about(tensor, scan.unreadable));
        }
    }

    void collect_blanks() {
        std::vector<std::vector<Flaw>> flaws;
        flaws.reserve(scans_.size());
        for (const ShardScan* scan : scans_) flaws.push_back(scan->blanks);
        excuse_fresh_weights(checkpoint_.tensors, flaws);
        for (std::size_t i = 0; i < flaws.size(); ++i) {
            const Tensor& tensor = checkpoint_.tensors[i];
            for (const Flaw& flaw : flaws[i]) {
                Finding finding =
                    flaw.shard ? finding_in(*flaw.shard, tensor.name, subject_of(tensor, *flaw.shard) + " " + flaw.text)
                               : finding_about(tensor, "it " + flaw.text);
                finding.index = flaw.index;
                (flaw.code == Code("subnormal") ? subnormals_ : zeros_).add(std::move(finding), flaw.status);
            }
        }
    }

    void collect(const Tensor& tensor, const ShardSurvey& part, CheckStatus status_of_infinities) {
        const Shard& shard = tensor.source->shards()[part.shard];
        const std::string where = subject_of(tensor, shard);
        const auto add = [&](Graded& to, const Occurrences& found, CheckStatus status, const char* noun,
                             const char* remark) {
            if (found.count == 0) return;
            const std::string message = fmt::format("{} holds {}{}", where, counted(found.count, noun), remark);
            Finding finding = finding_in(shard, tensor.name, message);
            finding.index = found.first;
            to.add(std::move(finding), status);
        };
        add(nans_, part.nans, part.are_nans_doubtful ? CheckStatus::warn : CheckStatus::fail, "NaN",
            part.are_nans_doubtful ? ", perhaps only in its uninitialised padding" : "");
        add(infinities_, part.infinities, status_of_infinities, "infinite value", "");
        if (status_of_infinities == CheckStatus::pass) meant_infinities_ += part.infinities.count;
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

    Check numbers_check(std::string name, Graded found, const char* what, std::string if_none) const {
        if (numbers_ == 0 && found.findings.empty()) {
            return skipped(std::move(name), "No floating-point number was read");
        }
        std::string if_any = fmt::format("{} in {}", what, extent_of(found.findings));
        return verdict(std::move(name), std::move(found.findings), found.status, std::move(if_none), std::move(if_any));
    }

    [[nodiscard]] std::string none_among_numbers() const {
        return fmt::format("None among {}{}", counted(numbers_, "number"), has_read_all() ? "" : " that could be read");
    }

    Check infinities() {
        return numbers_check(
            "infinities", std::move(infinities_), "Infinities",
            meant_infinities_ == 0 ? none_among_numbers() : "None but in masks, bounds and bookkeeping");
    }

    Check zeros() {
        return numbers_check("zeros", std::move(zeros_), "Zeros in place of weights", "No weight is zero-filled");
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
    std::int64_t meant_infinities_ = 0;

    std::vector<Finding> unreadable_;
    Graded nans_;
    Graded infinities_;
    Graded zeros_;
    Graded subnormals_;
    std::vector<Finding> odd_;
    std::vector<Finding> faults_of_reference_;
};

}  // namespace

std::span<const std::string_view> byte_check_names() {
    static constexpr auto names = std::to_array<std::string_view>(
        {"readable", "checksums", "nan", "infinities", "zeros", "subnormals", "odd-shards", "replicas"});
    return names;
}

std::vector<Check> check_bytes(Checkpoint checkpoint, const ByteCheckOptions& options, EngineOptions engine,
                               Progress& progress) {
    return ByteChecker(with_remains(std::move(checkpoint)), options, std::move(engine), progress).run();
}

}  // namespace shardwright::checks
