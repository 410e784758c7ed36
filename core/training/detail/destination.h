#pragma once

#include "core/storage/local/staged_target.h"
#include "core/training/detail/context.h"

namespace shardwright::training::detail {

/// Where a save goes, and in which format. Every rank works out the same.
struct Destination {
    Destination(const Backend& backend, const std::filesystem::path& asked, const std::string& format_name,
                bool is_sharded);

    const Format* format;
    std::filesystem::path path;
    /// The other name that a load of `path` would try.
    std::filesystem::path twin;
    /// The path without a file's suffix, after which markers are named.
    std::filesystem::path stem;
    bool is_one_file = false;
};

/// Rank 0's hold on a Destination: the hidden folder that is filled, and the marker that says so.
class Reservation {
public:
    /// Throws if something is in the way.
    Reservation(const Destination& destination, bool overwrite, const ReplaceGuard& guard);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    [[nodiscard]] const std::filesystem::path& staged_path() const { return staged_.path(); }
    void commit();

private:
    StagedTarget staged_;
    std::filesystem::path stem_;
    /// Empty once it is gone.
    std::filesystem::path marker_;
};

/// Removes either marker of a save to `stem`, also one that a killed job left. False if there was none.
bool remove_markers(const std::filesystem::path& stem);

}  // namespace shardwright::training::detail
