#pragma once

#include <map>

#include "converters/api/scan.h"
#include "core/storage/local/cache_folder.h"

namespace shardwright::api {

/// What has been read of a checkpoint.
struct Readings {
    /// One for each tensor of its map. Null if that has not been read.
    std::vector<std::shared_ptr<const TensorFigures>> tensors = {};
    std::vector<std::string> warnings = {};
    std::optional<std::chrono::system_clock::time_point> time = std::nullopt;
};

/// How far a tensor has moved since an earlier step.
struct StepChange {
    double absolute = 0;
    double relative = 0;
};

using StepChanges = std::map<std::string, StepChange>;

/// The entries of one checkpoint in the user's cache. Selections under its own names share them.
class FigureCache {
public:
    /// `label` and `identity` are those of the checkpoint before any selection. Nothing is kept for one that `how`
    /// makes of further files, such as adapters.
    FigureCache(const std::string& label, Identity identity, InputRequest how);

    [[nodiscard]] Readings find(const ModelMap& map) const;
    /// Adds them to those that are kept, unless a file has changed. With `replaces`, the others go.
    void keep(const ModelMap& map, const Readings& readings, bool replaces) const;

    [[nodiscard]] StepChanges find_changes(const FigureCache& earlier) const;
    void keep_changes(const FigureCache& earlier, const StepChanges& changes) const;

    [[nodiscard]] const Identity& identity() const { return identity_; }

private:
    CacheFolder folder_ = CacheFolder::of_user();
    Identity identity_;
    std::string name_;  ///< Empty if nothing is kept.
};

/// As the other `keep_verdict`, for a checkpoint that had `identity` before it was read.
void keep_verdict(const Checkpoint& checkpoint, Identity identity, const Verdict& verdict);

}  // namespace shardwright::api
