#pragma once

#include <map>

#include "core/storage/store.h"

/// TensorStore's key-value store: a b-tree whose nodes and values lie in files that are never changed.
namespace shardwright::ocdbt {

inline constexpr const char* manifest_name = "manifest.ocdbt";

/// Whether `name` is like "manifest.000000000000002a". On request, each version gets such a file.
[[nodiscard]] bool is_numbered_manifest(std::string_view name);

/// The newest version of a database, as a Store of FileParts. A value in a missing or short file can still be found.
class Database final : public Store {
public:
    /// Reads the whole tree of the database at `prefix` in `folder`, which is "" or ends with a slash. Files are named
    /// relative to `folder`. So are the entries: each is `prefix` and a key, as if the database were unpacked in place.
    Database(const Store& folder, const std::string& prefix);

    /// The manifest, and every file that the version refers to.
    [[nodiscard]] const std::vector<SharedSource>& files() const { return files_; }

    /// All of them, in order, without the prefix.
    [[nodiscard]] std::vector<std::string> keys() const;

    [[nodiscard]] FileLabel label(const std::string& name) const override;
    /// The top level of the keys, without the prefix.
    [[nodiscard]] const Listing& list() const override { return listing_; }
    [[nodiscard]] SharedSource find(const std::string& name) const override;

private:
    class TreeReader;

    FileLabel label_;
    std::string prefix_;
    std::vector<SharedSource> files_;
    std::map<std::string, ByteRange, std::less<>> values_;
    Listing listing_;
};

}  // namespace shardwright::ocdbt
