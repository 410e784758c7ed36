#pragma once

#include <filesystem>

#include "core/checkpoint/format.h"

namespace shardwright::api {

/// Brings the parts of a step to a target. In its own format a step keeps its tree of folders, so that its trainer
/// finds them. A general container gets all entries in one, and copies of the state files. What is not brought stays
/// among the omissions, where the gate finds it.
class StepTarget {
public:
    /// `source` is the step as it was opened.
    explicit StepTarget(const Checkpoint& source);

    /// Adds to `result` the files that can go along. Returns what writes it: `format`, or a row that stands for it.
    [[nodiscard]] const Format* arrange(Checkpoint& result, const Format& format, const std::filesystem::path& target,
                                        bool is_translated) const;

private:
    using Sources = std::vector<std::pair<std::string, std::shared_ptr<const TensorSource>>>;

    [[nodiscard]] static Sources sources_of(const Checkpoint& checkpoint);

    /// Empty unless the step has a second save of its weights.
    Sources opened_;
};

}  // namespace shardwright::api
