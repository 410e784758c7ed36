#pragma once

#include <map>
#include <set>

#include "core/analysis/check.h"
#include "core/checkpoint/entry.h"
#include "core/engine/engine.h"

namespace shardwright::checks {

/// Keeps the books on stored CRC-32s: how many there are, and which shards lie in the records that fail theirs.
class ChecksumAudit {
public:
    /// What an Engine's `on_wrong_checksum` is told.
    void note_wrong(const std::string& tensor, const std::string& message);

    /// Counts the records of `tensors`, which an engine has streamed, and traces what was noted to their shards. The
    /// engine names only the first tensor of a record, and one record may hold many.
    void account_for(std::span<const Tensor* const> tensors, const Engine& engine);

    /// Reads and judges a record that belongs to no tensor.
    void verify(const ByteRange& record, const std::string& name);

    /// A wrong checksum that a container found itself.
    void add(Finding finding) { findings_.push_back(std::move(finding)); }

    /// `if_none` is why the format may have no checksums.
    [[nodiscard]] Check result(std::string_view if_none) &&;

private:
    /// Each locating of a compressed record makes a source of its own, so sources are told apart by their labels.
    using Place = std::pair<std::string, std::int64_t>;

    [[nodiscard]] std::map<Place, std::string> confirm(std::span<const Tensor* const> tensors,
                                                       const Engine& engine) const;

    std::map<std::string, std::string> noted_;  ///< The tensor's name for each message.
    std::set<std::string> told_;                ///< A later pass may read the same record again.
    std::vector<Finding> findings_;
    std::size_t guarded_ = 0;
    std::size_t unguarded_ = 0;
};

}  // namespace shardwright::checks
