#include "converters/containers/ocdbt/database.h"

#include <algorithm>
#include <set>

#include "converters/containers/file_part.h"
#include "converters/containers/ocdbt/encoding.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/checkpoint/format.h"

namespace shardwright::ocdbt {
namespace {

constexpr std::int64_t uuid_bytes = 16;
constexpr std::int64_t inline_value = 0;
constexpr std::int64_t indirect_value = 1;

struct NodeReference {
    DataFile file;
    std::int64_t offset;
    std::int64_t length;
    std::int64_t key_count;
    int height = 0;
    std::string key_prefix = {};
};

const DataFile& file_at(const std::vector<DataFile>& table, std::int64_t number) {
    if (fits(number, 1, std::ssize(table))) return table[number];
    throw Error(ErrorKind::damaged, "the index refers to file {} of {}", number, table.size());
}

/// The columns that a manifest has for its roots, and an interior node for its children.
std::vector<NodeReference> read_references(BodyReader& body, std::int64_t count, const std::vector<DataFile>& table) {
    const Column files = body.column(count);
    const Column offsets = body.column(count);
    const Column lengths = body.column(count);
    const Column key_counts = body.column(count);
    body.column(count);  // The bytes in nodes.
    body.column(count);  // The bytes in values.
    std::vector<NodeReference> nodes;
    nodes.reserve(files.size());
    for (std::int64_t i = 0; i < count; ++i) {
        nodes.push_back({file_at(table, files[i]), offsets[i], lengths[i], key_counts[i]});
    }
    return nodes;
}

/// The root of the newest version. Nothing if the manifest only says that the real ones are numbered.
std::optional<NodeReference> newest_root(const SharedSource& manifest) {
    reject_empty_or_lfs_pointer(*manifest);
    const std::string bytes = read_body(ByteRange::all_of(manifest), manifest_magic);
    BodyReader body(bytes);
    body.bytes(uuid_bytes);
    const std::int64_t kind = body.number();
    if (kind != 0 && kind != 1) throw Error(ErrorKind::unsupported, "the manifest kind {} is not supported", kind);
    body.column(2);  // The limits on inline values and on nodes.
    body.byte();     // The arity of the tree of old versions.
    if (const bool is_zstd = body.number() == 1; is_zstd) body.bytes(sizeof(std::int32_t));
    if (kind == 1) return std::nullopt;

    const std::vector<DataFile> table = body.files("");
    const std::int64_t count = body.number();
    if (count == 0) throw Error(ErrorKind::damaged, "it lists no version");
    body.column(count);  // The generations, in rising order.
    const std::string_view heights = body.bytes(count);
    NodeReference root = read_references(body, count, table).back();
    root.height = static_cast<unsigned char>(heights.back());
    return root;
}

}  // namespace

bool is_numbered_manifest(std::string_view name) {
    constexpr std::string_view stem = "manifest.";
    return name.size() == stem.size() + 16 && name.starts_with(stem) &&
           name.find_first_not_of("0123456789abcdef", stem.size()) == std::string_view::npos;
}

class Database::TreeReader {
public:
    TreeReader(const Store& folder, Database& database) : folder_(folder), database_(database) {}

    void read() {
        std::optional<NodeReference> root = root_in(manifest_name);
        if (!root) root = root_in(newest_numbered_manifest());
        if (!root) throw Error(ErrorKind::damaged, "{}: no manifest beside it lists a version", database_.label_);
        if (root->key_count != 0) add_subtree(*root);
    }

private:
    const SharedSource& file_named(const std::string& path) {
        SharedSource& file = opened_[path];
        if (!file) {
            if (path.starts_with('/')) {
                throw Error(ErrorKind::damaged, "the index names '{}', which is outside the folder", printable(path));
            }
            file = folder_.open_or_placeholder(database_.prefix_ + path);
            database_.files_.push_back(file);
        }
        return file;
    }

    std::optional<NodeReference> root_in(const std::string& name) {
        const SharedSource manifest = file_named(name);
        return in_context(manifest->label(), [&] { return newest_root(manifest); });
    }

    [[nodiscard]] std::string newest_numbered_manifest() const {
        const auto subfolder = database_.prefix_.empty() ? nullptr : folder_.subfolder(database_.prefix_);
        std::string newest;
        for (const std::string& name : (subfolder ? *subfolder : folder_).list().files) {
            if (is_numbered_manifest(name)) newest = std::max(newest, name);
        }
        return newest.empty() ? manifest_name : newest;
    }

    /// The height falls with each level, which bounds the recursion.
    void add_subtree(const NodeReference& node) {
        const SharedSource file = in_context(database_.label_, [&] { return file_named(node.file.path); });
        const std::size_t keys_before = database_.values_.size();
        for (const NodeReference& child : in_context(file->label(), [&] { return read_node(node, file); })) {
            add_subtree(child);
        }
        if (const std::size_t found = database_.values_.size() - keys_before;
            std::cmp_not_equal(found, node.key_count)) {
            throw Error(ErrorKind::damaged, "{}: the index at byte {} leads to {} keys, but {} are promised",
                        file->label(), node.offset, found, node.key_count);
        }
    }

    /// Adds the values of a leaf, or returns the children of an interior node.
    std::vector<NodeReference> read_node(const NodeReference& node, const SharedSource& file) {
        if (!visited_.emplace(file.get(), node.offset).second) {
            throw Error(ErrorKind::damaged, "the index at byte {} is in the tree twice", node.offset);
        }
        const std::string bytes = read_body({file, node.offset, node.length}, node_magic);
        BodyReader body(bytes);
        if (const int height = body.byte(); height != node.height) {
            throw Error(ErrorKind::damaged, "the index at byte {} has the height {}, not {}", node.offset, height,
                        node.height);
        }
        const std::vector<DataFile> table = body.files(node.file.base);
        const BodyReader::StringLengths key_lengths = body.string_lengths(body.number());
        std::vector<NodeReference> children;
        if (node.height == 0) {
            const std::vector<std::string> keys = body.strings(key_lengths, node.key_prefix);
            add_values(body, keys, table, memory_source(bytes, file->name(), file->label()));
        } else {
            children = read_children(body, key_lengths, table, node);
        }
        body.expect_end();
        return children;
    }

    static std::vector<NodeReference> read_children(BodyReader& body, const BodyReader::StringLengths& key_lengths,
                                                    const std::vector<DataFile>& table, const NodeReference& parent) {
        const Column prefix_lengths = body.column(std::ssize(key_lengths.own));
        const std::vector<std::string> keys = body.strings(key_lengths, parent.key_prefix);
        std::vector<NodeReference> children = read_references(body, std::ssize(keys), table);
        for (std::size_t i = 0; i < keys.size(); ++i) {
            if (!fits(std::ssize(parent.key_prefix), prefix_lengths[i], std::ssize(keys[i]))) {
                throw Error(ErrorKind::damaged, "a key in the index is shorter than its prefix");
            }
            children[i].height = parent.height - 1;
            children[i].key_prefix = keys[i].substr(0, parent.key_prefix.size() + prefix_lengths[i]);
        }
        return children;
    }

    /// `leaf` has the bytes that `body` reads. Inline values stay in it.
    void add_values(BodyReader& body, const std::vector<std::string>& keys, const std::vector<DataFile>& table,
                    const SharedSource& leaf) {
        const Column lengths = body.column(std::ssize(keys));
        const Column kinds = body.column(std::ssize(keys));
        const Column files = body.column(std::ranges::count(kinds, indirect_value));
        const Column offsets = body.column(std::ssize(files));
        std::size_t indirect = 0;
        for (std::size_t i = 0; i < keys.size(); ++i) {
            ByteRange value{leaf, body.position(), lengths[i]};
            if (kinds[i] == inline_value) {
                body.bytes(lengths[i]);
            } else if (kinds[i] == indirect_value && fits(offsets[indirect], lengths[i], INT64_MAX)) {
                value = {file_named(file_at(table, files[indirect]).path), offsets[indirect], lengths[i]};
                ++indirect;
            } else {
                throw Error(ErrorKind::damaged, "the index gives '{}' an impossible place", printable(keys[i]));
            }
            database_.values_.emplace_hint(database_.values_.end(), keys[i], std::move(value));
        }
    }

    const Store& folder_;
    Database& database_;
    std::map<std::string, SharedSource> opened_;
    std::set<std::pair<const ByteSource*, std::int64_t>> visited_;
};

Database::Database(const Store& folder, const std::string& prefix)
    : label_(folder.label(prefix + manifest_name)), prefix_(prefix) {
    TreeReader(folder, *this).read();
    for (const auto& [key, value] : values_) {
        const std::size_t slash = key.find('/');
        std::vector<std::string>& names = slash == std::string::npos ? listing_.files : listing_.folders;
        if (names.empty() || names.back() != key.substr(0, slash)) names.push_back(key.substr(0, slash));
    }
    std::ranges::sort(listing_.files, natural_less);
    std::ranges::sort(listing_.folders, natural_less);
}

std::vector<std::string> Database::keys() const {
    std::vector<std::string> keys;
    keys.reserve(values_.size());
    for (const auto& [key, value] : values_) keys.push_back(key);
    return keys;
}

FileLabel Database::label(const std::string& name) const {
    if (name.empty()) return label_;
    return fmt::format("{}: the entry {}", label_, name.substr(name.starts_with(prefix_) ? prefix_.size() : 0));
}

SharedSource Database::find(const std::string& name) const {
    if (!name.starts_with(prefix_)) return nullptr;
    const auto found = values_.find(std::string_view(name).substr(prefix_.size()));
    return found == values_.end() ? nullptr : std::make_shared<FilePart>(found->second, name, label(name));
}

}  // namespace shardwright::ocdbt
