#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/storage/byte_source.h"

namespace shardwright {

/// Tells some files' content from any earlier or later one without reading them. Since it vouches for what is kept for
/// long, it is stricter than the guard on a read: a file that was rewritten and given back its time counts as changed.
struct Identity {
    struct File {
        std::string address;  ///< Absolute.
        std::string version;  ///< Empty if there is no file at the address, as for a member of an archive.
        bool operator==(const File&) const = default;
    };

    std::vector<File> files = {};  ///< By address, each once.

    /// The files as their Store found them, which may be long ago.
    [[nodiscard]] static Identity of(std::span<const SharedSource> sources);

    /// Whether any is stored where it outlasts the process. If not, it vouches for nothing.
    [[nodiscard]] bool is_lasting() const;
    /// Whether all are still the same. It asks the storage about each, so keep it off a UI thread.
    [[nodiscard]] bool is_current() const;
    bool operator==(const Identity&) const = default;
};

}  // namespace shardwright
