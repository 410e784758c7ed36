#pragma once

#include <unordered_map>

#include "core/analysis/check.h"
#include "core/analysis/checks/shard_scan.h"
#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/select.h"

namespace shardwright::checks {

/// The tensors that a checkpoint is meant to hold: those of another, or the hashes in a listing.
class Reference {
public:
    explicit Reference(Checkpoint checkpoint);

    /// Reads what `ls --json --sha256` printed. Throws if it is anything else.
    [[nodiscard]] static Reference of_listing(const ByteSource& file);

    /// Its tensors that `selection` leaves out are then not missed.
    void excuse_unselected(const Selection& selection);
    /// Nor are those that `unselected` has, which is the checked checkpoint before any selection.
    void excuse_those_in(const Checkpoint& unselected);

    /// Asks of `job` what holding its tensor against this takes.
    void prepare(ShardScanJob& job) const;

    /// Whether an engine's complaint about `name` is about one of this reference's tensors.
    [[nodiscard]] bool owns(std::string_view name) const { return name.ends_with(suffix()); }

    /// `scans` has one for each tensor. `own_faults` are those found in the reference's own bytes.
    [[nodiscard]] Check check(const Checkpoint& checkpoint, std::span<const ShardScan* const> scans,
                              std::vector<Finding> own_faults) const;

private:
    struct Expected {
        Tensor tensor;  ///< Has no source in a listing. It is named so that messages tell it from the one checked.
        std::string sha256;
        bool is_excused = false;
    };

    explicit Reference(std::string label) : label_(std::move(label)) {}

    [[nodiscard]] std::string suffix() const { return " of " + label_; }
    void add(Tensor tensor, std::string sha256);
    void compare(const Tensor& tensor, const ShardScan& scan, std::vector<Finding>& findings) const;

    std::string label_;
    std::map<std::string, Expected> expected_;
};

}  // namespace shardwright::checks
