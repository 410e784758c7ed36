#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "core/storage/posix_file.h"

namespace shardwright {

/// Makes a file or a folder appear whole or not at all.
///
/// It is built inside a hidden folder beside the target and renamed into place. That folder is locked, so two runs at
/// one target cannot mix. It is removed on destruction, and what a killed run left there is cleared by the next one.
class StagedTarget {
public:
    /// Creates the target's parent folders. Throws if `check_target` does.
    StagedTarget(const std::filesystem::path& target, bool may_replace);
    StagedTarget(const StagedTarget&) = delete;
    StagedTarget& operator=(const StagedTarget&) = delete;
    ~StagedTarget();

    /// Where the caller creates the file or folder. Nothing is there yet.
    [[nodiscard]] const std::filesystem::path& path() const { return staged_; }

    /// Moves it into place, durably. The caller has synced its files. An old target is removed only after that.
    void commit();

    /// Instead of a commit: takes the old target away in one step, so that a killed run leaves no part of it in sight.
    void remove_target();

private:
    void lock();
    void replace_existing();

    std::filesystem::path target_;
    std::filesystem::path workspace_;
    std::filesystem::path staged_;
    bool may_replace_;
    std::unique_ptr<Descriptor> lock_;
};

/// Throws unless `target` is absent, an empty folder, or may be replaced.
void check_target(const std::filesystem::path& target, bool may_replace);

/// Whether writing or replacing `target` could change `source`, or the other way round. Links are followed.
[[nodiscard]] bool overlaps(const std::filesystem::path& target, const std::filesystem::path& source);

/// Returns when the names in `folder` are on the disk.
void sync_folder(const std::filesystem::path& folder);

/// The bytes free on the file system where `target` would be created.
[[nodiscard]] std::int64_t free_space_at(const std::filesystem::path& target);

}  // namespace shardwright
