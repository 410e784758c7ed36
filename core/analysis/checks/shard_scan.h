#pragma once

#include "core/analysis/flaws.h"
#include "core/base/error.h"
#include "core/checkpoint/entry.h"
#include "core/engine/engine.h"

/// The one pass over a checkpoint's bytes, which gathers what all byte checks need.
namespace shardwright::checks {

struct ShardScanJob {
    const Tensor* tensor;
    /// Of the same dtype and shape. If set, every bit is held against it.
    const Tensor* twin = nullptr;
    bool wants_numbers = true;
    bool wants_hash = false;
    Expectation expected = {};
};

/// The elements of a shard that have something in common.
struct Occurrences {
    std::int64_t count = 0;
    std::optional<Dims> first = std::nullopt;

    void merge(Occurrences other);
};

struct ShardSurvey {
    std::size_t shard = 0;
    Occurrences nans;
    /// Whether all of those may lie in padding.
    bool are_nans_doubtful = false;
    Occurrences infinities;
    Occurrences differences;  ///< From the twin.
    std::string oddity;
    std::optional<Error> unreadable;
};

struct ShardScan {
    /// Only those with something to report.
    std::vector<ShardSurvey> shards;
    /// How many numbers were screened, and in how many shards that could be held against each other.
    std::int64_t numbers = 0;
    std::size_t compared_shards = 0;
    /// Why some of the tensor, or of its twin, cannot be read.
    std::string unreadable;
    std::string twin_unreadable;
    std::string sha256;  ///< Empty unless it was wanted and all could be read.
    /// Its zero-filled and subnormal parts.
    std::vector<Flaw> blanks = {};
    CheckStatus status_of_infinities = CheckStatus::pass;
};

/// One result for each job. A shard that cannot be read keeps no other from being looked at.
[[nodiscard]] std::vector<ShardScan> scan_shards(const Engine& engine, const std::string& stage,
                                                 std::span<const ShardScanJob> jobs);

}  // namespace shardwright::checks
