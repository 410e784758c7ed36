#pragma once

#include <unordered_map>

#include "core/analysis/check.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::checks {

/// Places faults that are known only by a message, which names its files by their labels.
class FileFinder {
public:
    /// `checkpoint` must outlive this. With only a label, it still finds the files below that.
    explicit FileFinder(const Checkpoint& checkpoint);

    /// One for each file that the message names and each of at most `most` entries, and at least one.
    [[nodiscard]] std::vector<Finding> findings_of(const Damage& damage, std::size_t most = 1) const;

private:
    struct File {
        std::string name;
        std::optional<int> rank;  ///< Nothing while no shard is known to be in it.
    };

    [[nodiscard]] std::vector<File> files_named_in(std::string_view message) const;
    [[nodiscard]] bool may_hold(const File& file, const std::string& name) const;

    const Checkpoint& checkpoint_;
    std::unordered_map<std::string_view, File> files_;  ///< By label.
    std::size_t longest_label_ = 0;
};

}  // namespace shardwright::checks
