#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>

#include "converters/containers/ocdbt/database.h"
#include "converters/containers/python_json.h"
#include "converters/containers/zarr/array.h"
#include "converters/containers/zarr/metadata.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/orbax/collector.h"
#include "converters/formats/orbax/folders.h"
#include "converters/formats/zarr/zarr.h"
#include "core/base/text.h"

namespace shardwright::zarr {
namespace {

constexpr const char* group_name = ".zgroup";
constexpr const char* attributes_name = ".zattrs";
constexpr const char* lone_name = "array";
/// Links can make a tree of folders endless.
constexpr std::size_t max_depth = 32;

bool is_metadata_name(std::string_view name) {
    constexpr std::array names{version_2_name, version_3_name, group_name, attributes_name, ".zmetadata"};
    return std::ranges::find(names, name) != names.end();
}

bool has_node(const Store& folder) {
    return folder.has_file(version_2_name) || folder.has_file(version_3_name) || folder.has_file(group_name);
}

/// Whether `folder` leads to an array through folders that hold nothing else. Any folder is asked about, however
/// large, so this gives up after a few.
bool leads_to_array(const Store& folder, int& tries_left) {
    static const RE2 step(R"((?i)(.*[-_])?(step|checkpoint|ckpt|iter|epoch)[-_=]?\d+)");
    for (const std::string& name : folder.list().folders) {
        if (RE2::FullMatch(name, step) || --tries_left < 0) return false;
        try {
            const auto inner = folder.subfolder(name);
            if (!inner) continue;
            if (has_node(*inner)) return true;
            const auto is_any = [](const std::string&) { return true; };
            if (files_where(*inner, is_any).empty() && leads_to_array(*inner, tries_left)) return true;
        } catch (const Error& error) {
            if (error.ends_the_run()) throw;
        }
    }
    return false;
}

/// A list's folders count from 0 without a gap. A run's steps seldom do.
bool has_step_numbers(const Store& folder) {
    std::int64_t next = 0;
    return std::ranges::any_of(folder.list().folders, [&](const std::string& name) {
        const std::optional<std::int64_t> number = parse_integer(name);
        return number && *number != next++;
    });
}

/// Whether `folder` has an array's chunks, whatever became of its metadata.
bool has_chunks(const Store& folder) {
    static const RE2 chunk(R"((c\.)?\d+(\.\d+)*)");
    return std::ranges::any_of(folder.list().files, [](const auto& name) { return RE2::FullMatch(name, chunk); });
}

class BareTreeReader {
public:
    explicit BareTreeReader(const Store& folder) : folder_(folder), collector_(folder.label("")) {}

    Checkpoint read() && {
        std::vector<std::string> own_folders;
        if (folder_.has_file(ocdbt::manifest_name)) {
            add_database();
            own_folders.emplace_back("d");
        } else {
            add_folder(folder_, "", 0);
        }
        Checkpoint checkpoint = std::move(collector_).finish();
        check_index(checkpoint);
        adopt_folder(checkpoint, folder_, own_folders);
        omit_strays(checkpoint);
        report_absent_chunks(checkpoint);
        return checkpoint;
    }

private:
    static KeyPath keys_of(const std::string& path) {
        KeyPath keys;
        for (const std::string_view key : split(path.empty() ? lone_name : std::string_view(path), '/')) {
            keys.push_back({std::string(key)});
        }
        return keys;
    }

    /// `adopt_folder` has seen to those in folders without any array.
    void omit_strays(Checkpoint& checkpoint) const {
        const auto top_of = [](const std::string& path) { return path.substr(0, path.find('/')); };
        std::set<std::string> tops;
        for (const SharedSource& file : checkpoint.files) tops.insert(top_of(file->name()));
        for (const std::string& path : strays_) {
            if (tops.contains(top_of(path))) omit(checkpoint.omissions, "among the arrays, but no part of one", path);
        }
    }

    void report_absent_chunks(Checkpoint& checkpoint) const {
        if (!all_zeros_.empty()) {
            checkpoint.notices.push_back(
                note("zero-chunks", "No chunk of {} is stored, which is how zarr saves zeros.", quote_some(all_zeros_))
                    .about(all_zeros_));
        }
        if (with_holes_.empty()) return;
        checkpoint.notices.push_back(harm("never-written",
                                          "{} lacks some chunks of {}. They were lost, or zarr left them out for "
                                          "being all zeros, and they would be read as zeros.",
                                          checkpoint.label, quote_some(with_holes_))
                                         .about(with_holes_));
    }

    void add_database() {
        const ocdbt::Database database(folder_, "");
        collector_.checkpoint().files = database.files();
        for (const std::string& key : database.keys()) {
            const std::size_t slash = key.rfind('/');
            const std::string_view name = std::string_view(key).substr(slash + 1);
            if (name != version_2_name && name != version_3_name) continue;
            add_node(database, slash == std::string::npos ? "" : key.substr(0, slash), name == version_2_name);
        }
    }

    void add_folder(const Store& folder, const std::string& path, std::size_t depth) {
        if (depth > max_depth) throw Error(ErrorKind::unsupported, "{} is nested too deeply", folder.label(""));
        if (add_node(folder_, path, folder.has_file(version_2_name) || (!has_node(folder) && has_chunks(folder)))) {
            return;
        }
        for (const std::string& name : folder.list().files) {
            if (is_metadata_name(name)) {
                collector_.checkpoint().files.push_back(folder_.open(path_in(path, name)));
            } else if (!path.empty()) {
                strays_.push_back(path_in(path, name));
            }
        }
        for (const std::string& name : folder.list().folders) {
            const auto inner = name.starts_with('.') ? nullptr : folder.subfolder(name);
            if (inner) add_folder(*inner, path_in(path, name), depth + 1);
        }
    }

    /// Adds the attributes of the array or group at `path`, and the array. Returns false for a group.
    bool add_node(const Store& store, const std::string& path, bool is_version_2_array) {
        bool is_array = true;
        collector_.add_or_record_damage(keys_of(path), [&] {
            const SharedSource version_3 = store.find(path_in(path, version_3_name));
            const Value json = version_3 ? read_python_json(*version_3) : Value();
            is_array = version_3 ? required_field(json, "node_type").as_string() == "array" : is_version_2_array;
            if (is_array) add_array(store, path);
            const SharedSource file = store.find(path_in(path, attributes_name));
            const Value attributes = file ? read_python_json(*file) : Value(json.find("attributes"));
            if (file && is_array && &store == &folder_) collector_.checkpoint().files.push_back(file);
            if (!attributes.has_members() || attributes.size() == 0) return;
            collector_.add_value(keys_of(path_in(path, "attributes")), attributes);
        });
        return is_array;
    }

    void add_array(const Store& store, const std::string& path) {
        Array array = open_array(store, path, AbsentChunk::is_fill_value);
        // An array that is all zeros is ordinary. Zeros that fill just some of its chunks are not.
        const bool has_any_chunk = array.files.size() > 1;
        if (array.files_of_zeros > 0) (has_any_chunk ? with_holes_ : all_zeros_).push_back(name_of(keys_of(path)));
        if (&store == &folder_) std::ranges::move(array.files, std::back_inserter(collector_.checkpoint().files));
        collector_.add_tensor(keys_of(path), std::move(array.tensor));
    }

    const Store& folder_;
    orbax::Collector collector_;
    std::vector<std::string> strays_;
    std::vector<std::string> all_zeros_;
    std::vector<std::string> with_holes_;
};

}  // namespace

bool detect(const Location& location) {
    const Store& folder = *location.folder;
    if (!location.file.empty()) return is_metadata_name(location.file) || location.file == ocdbt::manifest_name;
    if (has_node(folder)) return true;
    // What is left of an Orbax item or a Megatron step that has lost its index is not whole.
    if (const auto parent = folder.parent().first; parent && parent->has_file(orbax::step_metadata_name)) return false;
    if (folder.has_file("common.pt")) return false;
    int tries = 64;
    return folder.has_file(ocdbt::manifest_name) || (!has_step_numbers(folder) && leads_to_array(folder, tries));
}

Checkpoint open(const Location& location) {
    return BareTreeReader(*location.folder).read();
}

}  // namespace shardwright::zarr
