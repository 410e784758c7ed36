#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/storage/byte_source.h"

namespace shardwright {

/// Named byte ranges. Readers see a checkpoint only through this, so a format can live in a folder or in a container.
class Store {
public:
    struct Listing {
        std::vector<std::string> files;
        std::vector<std::string> folders;
    };

    /// What is known of an entry without opening it. That of a link is its target's.
    struct Stat {
        std::int64_t size = 0;                            ///< 0 for a folder.
        std::chrono::system_clock::time_point time = {};  ///< Of its last change, where the store keeps one.
        bool is_link = false;
        bool leads_nowhere = false;
    };

    virtual ~Store() = default;

    /// What a message calls the store, or the entry `name` in it.
    [[nodiscard]] virtual FileLabel label(const std::string& name) const = 0;

    /// The top level, in natural order.
    [[nodiscard]] virtual const Listing& list() const = 0;

    /// Null if there is no such file. A name that would lead out of the store is an error.
    [[nodiscard]] virtual SharedSource find(const std::string& name) const = 0;

    /// The folder `name`, which may be a path, as a store of its own. Null if there is none. To keep a file's name
    /// relative to this store, pass its path to `find` instead.
    [[nodiscard]] virtual std::shared_ptr<const Store> subfolder(const std::string& /*name*/) const { return nullptr; }

    /// The folder that holds this one, and this one's name in it. Null at the top, or if it cannot be listed.
    [[nodiscard]] virtual std::pair<std::shared_ptr<const Store>, std::string> parent() const { return {}; }

    /// Nothing if there is no such file or folder.
    [[nodiscard]] virtual std::optional<Stat> stat(const std::string& name) const;

    /// The folder in which the link `name` ends, and its name there. Null if it is no link, or that cannot be listed.
    [[nodiscard]] virtual std::pair<std::shared_ptr<const Store>, std::string> follow(
        const std::string& /*name*/) const {
        return {};
    }

    /// As `find`, but a missing file is an error.
    [[nodiscard]] SharedSource open(const std::string& name) const;

    /// As `find`, but a missing file gives an empty source whose reads fail, so that an index can still be shown.
    [[nodiscard]] SharedSource open_or_placeholder(const std::string& name) const;

    [[nodiscard]] bool has_file(const std::string& name) const;
    [[nodiscard]] bool has_folder(const std::string& name) const;
};

/// A folder on disk. Its files may be symbolic links, as in the Hugging Face cache. They are never written.
[[nodiscard]] std::shared_ptr<const Store> folder_store(const std::filesystem::path& folder);

/// One file on disk. Reading fails if the file changes after this call.
[[nodiscard]] SharedSource open_file(const std::filesystem::path& path);

/// Whether `source` stands in for a missing file.
[[nodiscard]] bool is_placeholder(const ByteSource& source);

}  // namespace shardwright
