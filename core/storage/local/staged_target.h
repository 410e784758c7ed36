#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>

#include "core/storage/local/permissions.h"
#include "core/storage/local/posix_file.h"

namespace shardwright {

/// Throws if what is at a path must not be replaced, whatever the user says.
using ReplaceGuard = std::function<void(const std::filesystem::path& path)>;

struct TargetRules {
    bool is_folder = false;
    /// Without one, anything may be replaced.
    ReplaceGuard guard = nullptr;
    /// Nobody else gets to read the target, unless it is a folder that exists: then that folder's permissions decide.
    Readers readers = {};
    /// The codes of the harms that are accepted.
    std::vector<std::string> allow = {};
};

/// Makes a file or a folder appear whole or not at all.
///
/// It is built inside a hidden workspace beside the target and renamed into place. The workspace is removed on
/// destruction, and what a killed run left is cleared or put back by the next one. A folder that cannot be swapped for
/// another, such as a mount point, has the workspace inside and is filled in place.
///
/// Two runs at one target cannot mix. A lock turns the second away. Where there are no locks, or other ranks outlive
/// the one that held it, the second takes the first one's folder away, and the first fails.
class StagedTarget {
public:
    /// Creates the target's parent folders. Throws if `check_target` does, if a commit could not rename, or if the file
    /// system cannot keep the other readers out.
    StagedTarget(const std::filesystem::path& target, bool may_replace, const TargetRules& rules = {});
    StagedTarget(const StagedTarget&) = delete;
    StagedTarget& operator=(const StagedTarget&) = delete;
    ~StagedTarget();

    /// Where the caller creates the file or folder. Nothing is there yet, and its parent is this object's alone.
    [[nodiscard]] const std::filesystem::path& path() const { return staged_; }

    /// Moves it into place, durably. The caller has synced its files. An old target is removed only after that.
    /// If it throws, the target is as it was, unless the message says otherwise. Returns what there is to say about
    /// its permissions.
    Diagnostics commit();

    /// Instead of a commit: takes the old target away in one step, so that a killed run leaves no part of it in sight.
    void remove_target();

private:
    /// What became of an old target.
    enum class Move : std::uint8_t { none_there, exchanged, set_aside, overwritten };

    void lock();
    void settle_aside() const;
    void make_own_folder(const std::filesystem::path& own);
    void try_renaming() const;
    void try_permissions() const;
    [[nodiscard]] Diagnostics settle_permissions() const;
    void commit_by_rename() const;
    void commit_in_place() const;
    void release() noexcept;
    [[nodiscard]] Move move_into_place() const;
    [[nodiscard]] bool undo(Move move) const;

    std::filesystem::path target_;
    std::filesystem::path workspace_;
    std::filesystem::path staged_;
    /// The innermost folder above the target that was there before.
    std::filesystem::path anchor_;
    bool may_replace_;
    TargetRules rules_;
    bool is_in_place_ = false;
    /// Whether the new folder takes the permissions of one that is there.
    bool is_given_ = false;
    std::unique_ptr<Descriptor> lock_;
};

/// Writes a small file through a StagedTarget, and replaces any that is there. A device or a pipe is simply written to.
void write_whole_file(const std::filesystem::path& target, std::string_view content);

/// Throws unless `target` is absent, an empty folder, or may be replaced. If only consent is lacking, the code is
/// "target-exists".
void check_target(const std::filesystem::path& target, bool may_replace, const TargetRules& rules = {});

/// Whether writing `target` would replace more than an empty folder.
[[nodiscard]] bool is_occupied(const std::filesystem::path& target);

struct TreeSize {
    std::size_t files = 0;
    std::int64_t bytes = 0;
};

/// Of the files that go when `target` is replaced. Links are not followed.
[[nodiscard]] TreeSize size_of_target(const std::filesystem::path& target);

/// Whether writing or replacing `target` could change `source`, or the other way round. Links are followed.
[[nodiscard]] bool overlaps(const std::filesystem::path& target, const std::filesystem::path& source);

/// The bytes free on the file system where `target` would be created, with those that a killed run at it still holds.
[[nodiscard]] std::int64_t free_space_at(const std::filesystem::path& target);

}  // namespace shardwright
