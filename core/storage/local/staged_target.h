#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "core/storage/local/posix_file.h"

namespace shardwright {

/// Makes a file or a folder appear whole or not at all.
///
/// It is built inside a hidden workspace beside the target and renamed into place. The workspace is removed on
/// destruction, and what a killed run left is cleared or put back by the next one.
///
/// Two runs at one target cannot mix. A lock turns the second away. Where there are no locks, or other ranks outlive
/// the one that held it, the second takes the first one's folder away, and the first fails.
class StagedTarget {
public:
    /// Creates the target's parent folders. Throws if `check_target` does.
    StagedTarget(const std::filesystem::path& target, bool may_replace);
    StagedTarget(const StagedTarget&) = delete;
    StagedTarget& operator=(const StagedTarget&) = delete;
    ~StagedTarget();

    /// Where the caller creates the file or folder. Nothing is there yet, and its parent is this object's alone.
    [[nodiscard]] const std::filesystem::path& path() const { return staged_; }

    /// Moves it into place, durably. The caller has synced its files. An old target is removed only after that.
    /// If it throws, the target is as it was, unless the message says otherwise.
    void commit();

    /// Instead of a commit: takes the old target away in one step, so that a killed run leaves no part of it in sight.
    void remove_target();

private:
    /// What became of an old target.
    enum class Move : std::uint8_t { none_there, exchanged, set_aside, overwritten };

    void lock();
    void settle_aside() const;
    void release() noexcept;
    [[nodiscard]] Move move_into_place() const;
    [[nodiscard]] bool undo(Move move) const;

    std::filesystem::path target_;
    std::filesystem::path workspace_;
    std::filesystem::path staged_;
    /// The innermost folder above the target that was there before.
    std::filesystem::path anchor_;
    bool may_replace_;
    std::unique_ptr<Descriptor> lock_;
};

/// Writes a small file through a StagedTarget, and replaces any that is there. A device or a pipe is simply written to.
void write_whole_file(const std::filesystem::path& target, std::string_view content);

/// Throws unless `target` is absent, an empty folder, or may be replaced.
void check_target(const std::filesystem::path& target, bool may_replace);

/// Whether writing or replacing `target` could change `source`, or the other way round. Links are followed.
[[nodiscard]] bool overlaps(const std::filesystem::path& target, const std::filesystem::path& source);

/// Returns when the names in `folder` are on the disk.
void sync_folder(const std::filesystem::path& folder);

/// The bytes free on the file system where `target` would be created.
[[nodiscard]] std::int64_t free_space_at(const std::filesystem::path& target);

}  // namespace shardwright
