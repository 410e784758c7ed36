#include "converters/formats/orbax/tree_item.h"

#include <set>

#include "converters/containers/ocdbt/database.h"
#include "converters/containers/python_json.h"
#include "converters/containers/zarr/array.h"
#include "converters/formats/orbax/flax.h"
#include "converters/formats/orbax/folders.h"
#include "converters/formats/orbax/tree_metadata.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::orbax {
namespace {

/// A part of an item that only some leaves need. It is opened for the first of them, and a failure is theirs alone.
template <typename Part>
class OnDemand {
public:
    explicit OnDemand(std::function<Part()> open) : open_(std::move(open)) {}

    const Part& get() {
        if (failure_) throw Error(*failure_);
        try {
            if (!part_) part_ = open_();
        } catch (const Error& error) {
            failure_ = error;
            throw;
        }
        return *part_;
    }

    /// Null unless it has been opened.
    [[nodiscard]] const Part* opened() const { return part_ ? &*part_ : nullptr; }

private:
    std::function<Part()> open_;
    std::optional<Part> part_;
    std::optional<Error> failure_;
};

using PackedValues = std::map<std::vector<std::string>, Value>;

class TreeReader {
public:
    TreeReader(const ItemPlace& item, Collector& collector) : item_(item), collector_(collector) {}

    void read() {
        read_shardings();
        if (item_.folder.has_file(tree_metadata_name)) {
            metadata_ = read_tree_metadata(*item_.use(tree_metadata_name, collector_));
            add_listed_leaves();
        } else if (item_.folder.has_file(aggregate_name)) {
            for (const PackedLeaf& leaf : packed_leaves(item_.use(aggregate_name, collector_))) {
                collector_.add_or_record_damage(full_path(leaf.path), [&] { add_packed(leaf.path, leaf.value); });
            }
        } else {
            throw Error(ErrorKind::damaged,
                        "{} is missing, and only it says what the item holds. Was the save or the copy interrupted?",
                        item_.folder.label(tree_metadata_name));
        }
        report_stray_arrays();
        // It tells a writer which arrays are PRNG keys.
        if (SharedSource records = item_.top.find(item_.path_of(array_records_name))) {
            collector_.checkpoint().files.push_back(std::move(records));
        }
        if (files_of_zeros_ == 0) return;
        collector_.checkpoint().notices.push_back(
            note("zero-chunks", "{} lacks {}, read as zeros. Its writer did not store chunks that are all zero.",
                 item_.folder.label(""), counted(files_of_zeros_, "chunk")));
    }

private:
    [[nodiscard]] KeyPath full_path(const KeyPath& keys) const {
        return keys.empty() && item_.name.empty() ? KeyPath{{lone_leaf_key}} : path_below(item_.root(), keys);
    }

    void read_shardings() {
        if (!item_.folder.has_file(sharding_name)) return;
        try {
            shardings_ = Shardings(*item_.use(sharding_name, collector_));
        } catch (const Error& error) {
            collector_.checkpoint().notices.push_back(
                note("mesh-unknown", "The saved mesh is not known, which changes no value. {}", error.what()));
        }
    }

    void add_listed_leaves() {
        std::map<std::string, int> uses;
        for (const TreeLeaf& leaf : metadata_.leaves) uses[name_of(leaf.path)] += leaf.is_stored_alone ? 1 : 0;
        for (const TreeLeaf& leaf : metadata_.leaves) {
            collector_.add_or_record_damage(full_path(leaf.path), [&] {
                if (const std::string name = name_of(leaf.path); leaf.is_stored_alone && uses[name] > 1) {
                    claim_array(name);
                    throw Error(ErrorKind::damaged, "two leaves were saved under one name, one over the other");
                }
                add_listed(leaf);
            });
        }
        const Value& custom = metadata_.custom_metadata;
        if (!is_given(custom) || (custom.has_members() && custom.size() == 0)) return;
        collector_.add_value(full_path({{custom_tree_metadata_key}}), custom);
    }

    void add_listed(const TreeLeaf& leaf) {
        const std::string name = name_of(leaf.path);
        if (const Value empty = leaf.empty_value()) {
            collector_.add_value(full_path(leaf.path), empty);
        } else if (!leaf.is_stored_alone) {
            const auto found = packed_.get().find(texts_of(leaf.path));
            if (found == packed_.get().end()) throw lacks_it(aggregate_name);
            add_packed(leaf.path, found->second);
        } else if (leaf.type == "string") {
            ValueRef text = strings_.get();
            for (const std::string_view key : split(name, '/')) text = text.find(key);
            if (!text) throw lacks_it(strings_name);
            collector_.add_value(full_path(leaf.path), text);
        } else if (leaf.type == "scalar") {
            collector_.add_scalar(full_path(leaf.path), open_array(name));
        } else if (leaf.type == "jax.Array" || leaf.type == "np.ndarray" ||
                   zarr::has_array(arrays(), item_.path_of(name))) {
            collector_.add_tensor(full_path(leaf.path), open_array(name), shardings_.find(name).get());
        } else {
            throw Error(ErrorKind::unsupported, "leaves of the type '{}' are not supported", printable(leaf.type));
        }
    }

    void add_packed(const KeyPath& keys, ValueRef leaf) {
        if (const std::optional<std::string> name = placeholder_name(leaf)) {
            collector_.add_tensor(full_path(keys), open_array(*name), shardings_.find(*name).get());
        } else {
            add_packed_leaf(collector_, full_path(keys), leaf, shardings_.find(name_of(keys)).get());
        }
    }

    [[nodiscard]] Error lacks_it(const std::string& file) const {
        return {ErrorKind::damaged, "{} does not hold it", item_.folder.label(file)};
    }

    [[nodiscard]] bool uses_ocdbt() const {
        return metadata_.uses_ocdbt.value_or(item_.folder.has_file(ocdbt::manifest_name) ||
                                             item_.folder.has_folder(first_host_name));
    }

    const Store& arrays() { return uses_ocdbt() ? database_.get() : item_.top; }

    void claim_array(const std::string& name) { array_folders_.insert(name.substr(0, name.find('/'))); }

    Tensor open_array(const std::string& name) {
        claim_array(name);
        const auto absent =
            metadata_.stores_every_chunk ? zarr::AbsentChunk::is_damage : zarr::AbsentChunk::is_fill_value;
        zarr::Array array = zarr::open_array(arrays(), item_.path_of(name), absent);
        files_of_zeros_ += array.files_of_zeros;
        if (!uses_ocdbt()) std::ranges::move(array.files, std::back_inserter(collector_.checkpoint().files));
        return std::move(array.tensor);
    }

    ocdbt::Database open_database() {
        if (!item_.folder.has_file(ocdbt::manifest_name)) {
            throw Error(ErrorKind::damaged, "{} is missing. Orbax writes it last, so did the save finish?",
                        item_.folder.label(ocdbt::manifest_name));
        }
        ocdbt::Database database(item_.top, item_.path_of(""));
        std::ranges::copy(database.files(), std::back_inserter(collector_.checkpoint().files));
        return database;
    }

    PackedValues read_packed() {
        PackedValues values;
        for (const PackedLeaf& leaf : packed_leaves(item_.use(aggregate_name, collector_))) {
            values[texts_of(leaf.path)] = leaf.value;
        }
        return values;
    }

    void report_stray_arrays() {
        if (database_.opened() == nullptr || array_folders_.contains("")) return;
        for (const std::string& name : database_.opened()->list().folders) {
            if (array_folders_.contains(name)) continue;
            omit(collector_.checkpoint().omissions, "stored, but no leaf of the saved tree", item_.path_of(name));
        }
    }

    const ItemPlace& item_;
    Collector& collector_;
    TreeMetadata metadata_;
    Shardings shardings_;
    OnDemand<ocdbt::Database> database_{[this] { return open_database(); }};
    OnDemand<PackedValues> packed_{[this] { return read_packed(); }};
    OnDemand<Value> strings_{[this] { return read_python_json(*item_.use(strings_name, collector_)); }};
    std::set<std::string> array_folders_;
    std::int64_t files_of_zeros_ = 0;
};

}  // namespace

void add_tree_item(const ItemPlace& item, Collector& collector) {
    TreeReader(item, collector).read();
}

}  // namespace shardwright::orbax
