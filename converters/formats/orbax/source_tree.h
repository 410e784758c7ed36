#pragma once

#include "converters/formats/orbax/folders.h"
#include "converters/formats/orbax/sharding.h"

namespace shardwright::orbax {

/// What an Orbax source records beyond its entries. It is read from the checkpoint's files, which outlast every
/// transform. For a source of another format it knows nothing.
class SourceTree {
public:
    explicit SourceTree(const Checkpoint& checkpoint);

    struct SavedItem {
        ItemKind kind = ItemKind::other;
        std::string json_file;
        Shardings shardings;
        bool is_one_leaf = false;
    };

    [[nodiscard]] bool exists() const { return !items_.empty(); }
    [[nodiscard]] bool is_step() const { return exists() && !items_.contains(""); }
    [[nodiscard]] std::size_t tree_count() const;
    /// Whether the step has the empty file that `ocp.v1.save` looks for.
    [[nodiscard]] bool has_marker() const { return has_marker_; }

    /// The item of a step, or with "" the one that was opened alone. Null if there is none of that kind.
    [[nodiscard]] const SavedItem* find(const std::string& name, ItemKind kind) const;
    /// The Python class that saved that item, or "".
    [[nodiscard]] std::string handler_of(const std::string& name, ItemKind kind) const;
    /// Whether the values under `key` are a field of `_CHECKPOINT_METADATA`.
    [[nodiscard]] bool has_record_field(const std::string& key) const;

    /// Whether the entry `name` was all of its tree.
    [[nodiscard]] bool is_lone_leaf(const std::string& name) const;

    /// By the tensor's name, or if it was renamed by its `sharding`. Null if it had none.
    [[nodiscard]] SharedSharding sharding_of(const Tensor& tensor) const;
    /// "threefry2x32" for the data of such a PRNG key. Otherwise "".
    [[nodiscard]] std::string random_key_kind_of(const Tensor& tensor) const;

private:
    void read(const std::string& item, std::string_view name, const ByteSource& file);
    void read_random_keys(const ByteSource& file);

    Value record_;
    bool has_marker_ = false;
    std::map<std::string, SavedItem> items_;
    std::map<std::string, SharedSharding> shardings_by_text_;
    std::map<std::string, std::string> random_keys_;  ///< By storage name.
};

}  // namespace shardwright::orbax
