#pragma once

#include <unordered_map>

#include "core/analysis/check.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::checks {

/// Whether `label` is that of `file`, or of a part of it, such as a member or a chunk.
[[nodiscard]] bool is_within(std::string_view label, const ByteSource& file);

/// Turns damage into findings, with the names and ranks of its files.
class FileFinder {
public:
    /// `checkpoint` must outlive this. With only a label, it still finds the files below that.
    explicit FileFinder(const Checkpoint& checkpoint);

    /// One for each file of the damage and each of at most `most` entries, and at least one.
    [[nodiscard]] std::vector<Finding> findings_of(const Damage& damage, std::size_t most = 1) const;

private:
    struct File {
        std::string name;
        std::optional<int> rank;  ///< Nothing while no shard is known to be in it.
    };

    /// Nothing for a file outside the checkpoint.
    [[nodiscard]] std::optional<File> file_of(std::string_view label) const;
    [[nodiscard]] bool may_hold(const File& file, const std::string& name) const;

    const Checkpoint& checkpoint_;
    std::unordered_map<std::string_view, File> files_;  ///< By label.
};

}  // namespace shardwright::checks
