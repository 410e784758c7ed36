#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "converters/formats/file_sets.h"
#include "converters/formats/hdf5/containers.h"
#include "converters/formats/hdf5/contents.h"
#include "converters/formats/hdf5/hdf5.h"
#include "converters/formats/hdf5/sharded_layout.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/rank_names.h"
#include "converters/formats/torch/torch.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::hdf5 {
namespace {

using Names = std::vector<std::string>;

bool is_member(const std::string& name) {
    return std::ranges::any_of(file_suffixes, [&](std::string_view suffix) { return name.ends_with(suffix); });
}

bool is_rank_file(const std::string& name) {
    return rank_in(name) != unknown_rank;
}

/// The index of a set of files that each hold whole tensors, as Keras and transformers name it.
bool is_set_index(const std::string& name) {
    return name.ends_with(".weights.json") || name.ends_with(".h5.index.json");
}

bool uses(const Checkpoint& checkpoint, const std::string& name) {
    return std::ranges::any_of(checkpoint.files, [&](const SharedSource& file) { return file->name() == name; });
}

Names files_of_set(const ByteSource& index) {
    reject_empty_or_lfs_pointer(index);
    const Json json = parse_json(index.read_all(gibibyte), index.label());
    const auto malformed = [&] {
        return Error(ErrorKind::damaged, "{}: expected a \"weight_map\" from names to files", index.label());
    };
    if (!json.contains("weight_map")) throw malformed();
    std::set<std::string, decltype(&natural_less)> names(natural_less);
    for (const Json& holders : json["weight_map"]) {
        // Keras lists several files for a layer, and a single string iterates as itself.
        for (const Json& holder : holders) {
            if (!holder.is_string()) throw malformed();
            names.insert(holder.get<std::string>());
        }
    }
    if (names.empty()) throw malformed();
    return {names.begin(), names.end()};
}

Checkpoint as_folder(Checkpoint checkpoint, const Store& folder) {
    adopt_folder(checkpoint, folder);
    return checkpoint;
}

Checkpoint open_set(const Store& folder, const std::string& set_index) {
    const SharedSource index = folder.open(set_index);
    Checkpoint checkpoint = read_contents(folder, files_of_set(*index)).checkpoint;
    checkpoint.files.push_back(index);
    return as_folder(std::move(checkpoint), folder);
}

/// The index that lists `file`, or "". Another checkpoint's broken index must not stop the file from opening.
std::string set_index_of(const Store& folder, const std::string& file) {
    for (const std::string& index : files_where(folder, is_set_index)) {
        try {
            if (std::ranges::count(files_of_set(*folder.open(index)), file) > 0) return index;
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io || file.starts_with(index.substr(0, index.find('.')))) throw;
        }
    }
    return "";
}

/// One file, which must not be a rank's part: that would pass for whole tensors.
FileContents read_whole(const Store& folder, const std::string& name) {
    FileContents contents = read_contents(folder, {name});
    if (!contents.has_parts || !is_rank_file(name)) return contents;
    throw Error(ErrorKind::damaged, "{} holds one rank's parts of tensors, but {} {}. Did the save finish?",
                folder.label(name), folder.label(index_name),
                folder.has_file(index_name) ? "does not use it" : "is missing");
}

Checkpoint open_named(const Store& folder, const std::string& name) {
    if (is_set_index(name)) return open_set(folder, name);
    if (const std::string index = set_index_of(folder, name); !index.empty()) return open_set(folder, index);
    if (is_rank_file(name) && folder.has_file(index_name)) {
        Checkpoint whole = read_contents(folder, {index_name}).checkpoint;
        if (uses(whole, name)) return as_folder(std::move(whole), folder);
    }
    FileContents contents = read_whole(folder, name);
    if (contents.is_sharded_index) adopt_folder(contents.checkpoint, folder);
    return std::move(contents.checkpoint);
}

/// Of several files, the one whose virtual datasets and links lead to all the others.
std::optional<Checkpoint> open_master(const Store& folder, const Names& members) {
    for (const std::string& name : members) {
        try {
            Checkpoint checkpoint = read_contents(folder, {name}).checkpoint;
            const auto is_used = [&](const std::string& member) { return uses(checkpoint, member); };
            if (std::ranges::all_of(members, is_used)) return checkpoint;
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io) throw;
            continue;  // If it is a source, the master reports it.
        }
    }
    return std::nullopt;
}

/// The set of `index`, unless a model that was saved as one file has replaced it.
Checkpoint open_set_or_file(const Store& folder, const std::string& index) {
    const std::string file = index.ends_with(".index.json") ? index.substr(0, index.rfind(".index."))
                                                            : index.substr(0, index.rfind('.')) + ".h5";
    if (!folder.has_file(file)) return open_set(folder, index);
    const Names listed = files_of_set(*folder.open(index));
    if (std::ranges::count(listed, file) > 0) return open_set(folder, index);
    Checkpoint checkpoint = as_folder(read_whole(folder, file).checkpoint, folder);
    if (std::ranges::any_of(listed, [&](const std::string& name) { return folder.has_file(name); })) {
        checkpoint.notices.push_back(two_saves(folder, file, "the files of " + index));
    }
    return checkpoint;
}

Checkpoint open_folder(const Store& folder) {
    const Names indexes = files_where(folder, is_set_index);
    const Names members = files_where(folder, is_member);
    if (folder.has_file(index_name)) return as_folder(read_whole(folder, index_name).checkpoint, folder);
    if (indexes.size() == 1) return open_set_or_file(folder, indexes.front());
    if (indexes.empty()) {
        for (const char* usual : {"tf_model.h5", "model.weights.h5"}) {
            if (folder.has_file(usual)) return as_folder(read_whole(folder, usual).checkpoint, folder);
        }
        if (members.size() == 1) return as_folder(read_whole(folder, members.front()).checkpoint, folder);
        if (auto master = open_master(folder, members)) return as_folder(std::move(*master), folder);
        // Explains a sharded save that lacks its index, and a build that lacks the library.
        std::ignore = read_whole(folder, members.front());
    }
    throw several_checkpoints(folder, indexes.empty() ? members : indexes);
}

}  // namespace

#ifndef SHARDWRIGHT_HAS_HDF5
FileContents read_contents(const Store& folder, const Names& names) {
    throw Error(ErrorKind::unsupported,
                "{} is an HDF5 file, but Shardwright was built without libhdf5. Install it (libhdf5-dev on Debian) and "
                "build again.",
                folder.label(names.at(0)));
}
#endif

bool detect(const Location& location) {
    const Store& folder = *location.folder;
    if (location.file.empty()) {
        if (!files_where(folder, is_rank_file).empty()) return true;
        const bool has_any = !files_where(folder, is_member).empty() || !files_where(folder, is_set_index).empty();
        return has_any && !torch::detect(location);
    }
    if (is_set_index(location.file)) return true;
    const SharedSource file = folder.open(location.file);
    return is_keras_archive(file) || find_superblock(*file).has_value();
}

Checkpoint open(const Location& location) {
    const Store& folder = *location.folder;
    return location.file.empty() ? open_folder(folder) : open_named(folder, location.file);
}

}  // namespace shardwright::hdf5
