#pragma once

#include <filesystem>
#include <string>

namespace shardwright::gui {

/// Where to suggest that something made from a checkpoint be saved.
struct TargetProposal {
    std::filesystem::path folder;
    std::string stem;  ///< What its name starts with.
};

/// Beside `home`, which is a checkpoint or a run, and named after it. The hub's tools delete what they do not know from
/// their cache, so for a model in there it is the current or the home folder, and the repository's name. It looks at
/// the disk: call it in a job.
[[nodiscard]] TargetProposal propose_target(const std::filesystem::path& home);

}  // namespace shardwright::gui
