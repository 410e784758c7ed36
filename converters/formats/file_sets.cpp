#include "converters/formats/file_sets.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <future>
#include <set>

#include "converters/formats/model_folder.h"
#include "converters/formats/rank_names.h"
#include "converters/formats/replicas.h"
#include "core/base/elastic_thread_pool.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/open_all.h"

namespace shardwright {
namespace {

constexpr std::string_view index_suffix = ".index.json";
constexpr std::int64_t max_index_bytes = gibibyte;
constexpr int max_series_files = 50'000;

struct FileSet {
    std::string index;  ///< Empty if there is none.
    std::vector<std::string> files;
    /// For each file, the names that the index puts in it.
    std::map<std::string, std::vector<std::string>> contents = {};
    Diagnostics notices = {};
};

/// "model.safetensors.index.json", or with a variant, "model.safetensors.index.fp16.json".
bool is_index_name(std::string_view name, const FileFamily& family) {
    return name.ends_with(".json") && has_suffix(name.substr(0, name.rfind(".index.")), family.suffixes);
}

std::vector<std::string> indexes_in(const Store& folder, const FileFamily& family) {
    return files_where(folder, [&](const std::string& name) { return is_index_name(name, family); });
}

std::vector<std::string> members_in(const Store& folder, const FileFamily& family) {
    return files_where(folder, [&](const std::string& name) { return has_suffix(name, family.suffixes); });
}

FileSet read_index(const Store& folder, const std::string& name) {
    const SharedSource file = folder.open(name);
    reject_empty_or_lfs_pointer(*file);
    const Json index = parse_json(file->read_all(max_index_bytes), file->label());
    const auto malformed = [&] {
        return Error(ErrorKind::damaged, "{}: expected a \"weight_map\" from tensor names to files", file->label());
    };
    if (!index.contains("weight_map") || !index["weight_map"].is_object()) throw malformed();
    FileSet set{name, {}};
    for (const auto& [tensor, holder] : index["weight_map"].items()) {
        if (!holder.is_string()) throw malformed();
        set.contents[holder.get<std::string>()].push_back(tensor);
    }
    for (const auto& [holder, names] : set.contents) set.files.push_back(holder);
    std::ranges::sort(set.files, natural_less);
    return set;
}

/// All the names of the series that "model-00002-of-00004.safetensors" is in; for another name, only itself.
std::vector<std::string> series_of(const std::string& name) {
    static const RE2 numbered(R"((.*-)(\d{1,6})-of-(\d{1,6})(\..*))");
    std::string stem;
    std::string number;
    std::string count;
    std::string suffix;
    if (!RE2::FullMatch(name, numbered, &stem, &number, &count, &suffix) || stem.ends_with("rank-")) return {name};
    if (counts_saves(name)) return {name};
    if (std::stoi(count) > max_series_files) {
        throw Error(ErrorKind::unsupported, "{} is named as one of {} files, and the limit is {}", name, count,
                    max_series_files);
    }
    std::vector<std::string> names;
    for (int i = 1; i <= std::stoi(count); ++i) {
        names.push_back(fmt::format("{}{:0{}}-of-{}{}", stem, i, number.size(), count, suffix));
    }
    return std::ranges::find(names, name) != names.end() ? names : std::vector{name};
}

FileSet set_around_file(const Store& folder, const std::string& file, const FileFamily& family) {
    if (is_index_name(file, family)) return read_index(folder, file);
    const std::vector<std::string> series = series_of(file);
    for (const std::string& index : indexes_in(folder, family)) {
        try {
            if (FileSet set = read_index(folder, index); set.contents.contains(file)) return set;
        } catch (const Error& error) {
            // Another checkpoint's broken index must not stop this file from opening.
            if (series.size() > 1 || error.kind() == ErrorKind::io) throw;
        }
    }
    return {"", series};
}

/// Saving one file over a set, as `save_pretrained` does, removes the set's files but leaves its index. If they are
/// there, the one file is read, as transformers does.
FileSet choose_between(const Store& folder, const std::string& file, const std::string& index) {
    FileSet set = read_index(folder, index);
    if (set.contents.contains(file)) return set;
    if (std::ranges::any_of(set.files, [&](const std::string& name) { return folder.has_file(name); })) {
        return {"", {file}, {}, {two_saves(folder, file, "the files of " + index)}};
    }
    return {
        "", {file}, {}, {note("stale-index", "None of the files that {} lists is there, so {} is read.", index, file)}};
}

FileSet set_in_folder(const Store& folder, const FileFamily& family) {
    for (const std::string& usual : family.usual_names) {
        const std::string index = usual + std::string(index_suffix);
        if (folder.has_file(index) && folder.has_file(usual)) return choose_between(folder, usual, index);
        if (folder.has_file(index)) return read_index(folder, index);
        if (folder.has_file(usual)) return {"", {usual}};
    }
    std::vector<std::string> choices = indexes_in(folder, family);
    if (choices.size() == 1) {
        const std::string file = choices.front().substr(0, choices.front().rfind(index_suffix));
        const bool has_both = file != choices.front() && folder.has_file(file);
        return has_both ? choose_between(folder, file, choices.front()) : read_index(folder, choices.front());
    }
    if (choices.empty()) {
        choices = members_in(folder, family);
        const std::vector<std::string> series = series_of(choices.at(0));
        if (std::ranges::includes(series, choices, natural_less)) return {"", series};
    }
    throw several_checkpoints(folder, choices);
}

/// Moves the entries of one file of a set into the whole, and holds them against the index.
class SetReader {
public:
    SetReader(const FileSet& set, Checkpoint& whole) : set_(set), whole_(whole) {
        for (const auto& [file, names] : set.contents) {
            for (const std::string& name : names) holders_[name] = file;
        }
    }

    void add(Checkpoint part, const ByteSource& file) {
        const std::size_t first_position = whole_.tensors.size() + whole_.items.size();
        for (const Tensor& tensor : part.tensors) {
            if (is_second_copy(tensor.name, file)) second_copies_.push_back(tensor);
        }
        const auto take = [&](auto& entries, auto& into) {
            for (auto& entry : entries) {
                entry.position += first_position;
                if (belongs(entry.name, file)) into.push_back(std::move(entry));
            }
        };
        take(part.tensors, whole_.tensors);
        take(part.items, whole_.items);
        for (const Damage& damage : part.damage) found_.insert(damage.names.begin(), damage.names.end());
        std::ranges::move(part.damage, std::back_inserter(whole_.damage));
        std::ranges::move(part.notices, std::back_inserter(whole_.notices));
        whole_.metadata.merge(part.metadata);

        std::vector<std::string> absent;
        for (const std::string& name : names_in(file.name())) {
            if (!found_.contains(name)) absent.push_back(name);
        }
        if (absent.empty()) return;
        whole_.damage.push_back({fmt::format("{} does not hold {}, although the index says so. Are the files from "
                                             "different saves?",
                                             file.label(), quote_some(absent)),
                                 absent,
                                 DamageKind::file,
                                 {file.label()}});
    }

    [[nodiscard]] std::vector<std::string> names_in(const std::string& file) const {
        return set_.contents.contains(file) ? set_.contents.at(file) : std::vector<std::string>();
    }

    void finish() const {
        std::vector<std::string> differing;
        for (const Tensor& copy : second_copies_) {
            const Tensor* listed = whole_.find_tensor(copy.name);
            if (listed != nullptr && copies_differ(*listed, copy)) differing.push_back(copy.name);
        }
        if (!differing.empty()) {
            whole_.notices.push_back(harm("replicas-differ",
                                          "{}: two of its files hold different copies of {}. Loaders do not agree on "
                                          "which counts, and the one that it lists would be taken.",
                                          whole_.files.front()->label(), quote_some(differing))
                                         .about(differing));
        }
        if (strays_.empty()) return;
        whole_.notices.push_back(warning("tensors-not-in-index",
                                         "{} does not list {}, which its files hold. They are included.", set_.index,
                                         quote_some(strays_))
                                     .about(strays_));
    }

private:
    [[nodiscard]] bool is_second_copy(const std::string& name, const ByteSource& file) const {
        const auto holder = holders_.find(name);
        return holder != holders_.end() && holder->second != file.name();
    }

    bool belongs(const std::string& name, const ByteSource& file) {
        if (is_second_copy(name, file)) {
            omit(whole_.omissions, "a second copy, in a file that the index does not give for it",
                 fmt::format("{} in {}", name, file.name()), Omission::Kind::redundant);
            return false;
        }
        if (!found_.insert(name).second) {
            throw Error(ErrorKind::damaged, "{} holds '{}', as an earlier file does, and no index says which counts.",
                        file.label(), name);
        }
        if (!holders_.contains(name) && !set_.index.empty()) strays_.push_back(name);
        return true;
    }

    const FileSet& set_;
    Checkpoint& whole_;
    std::map<std::string, std::string> holders_;
    std::set<std::string> found_;
    std::vector<std::string> strays_;
    std::vector<Tensor> second_copies_;
};

Checkpoint open_set(const Store& folder, const FileSet& set, const FileFamily& family) {
    Checkpoint whole;
    if (!set.index.empty()) whole.files.push_back(folder.open(set.index));
    SetReader reader(set, whole);
    const std::vector<SharedSource> files = open_all(folder, set.files);
    // The headers are read side by side, and what came of each, or went wrong, is taken in order.
    std::vector<std::future<Checkpoint>> parts(files.size());
    overlapped_for(files.size(), [&](std::size_t i) {
        parts[i] = std::async(std::launch::deferred, [&family, &file = files[i]] {
            reject_empty_or_lfs_pointer(*file);
            return family.open_file(file);
        });
        parts[i].wait();
    });
    for (std::size_t i = 0; i < files.size(); ++i) {
        take_part(whole, files[i], reader.names_in(set.files[i]), [&] { reader.add(parts[i].get(), *files[i]); });
    }
    reader.finish();
    return whole;
}

}  // namespace

Diagnostic two_saves(const Store& folder, std::string_view read, std::string_view other) {
    return harm("two-saves",
                "{0} holds two saves, {1} and {2}, and nothing says which is meant. Move one of them away, or name a "
                "file of the right one. Otherwise {1} would be read.",
                folder.label(""), read, other)
        .in_file(folder.label(""));
}

bool detect_model_files(const Location& location, const FileFamily& family) {
    const Store& folder = *location.folder;
    if (location.file.empty()) return !indexes_in(folder, family).empty() || !members_in(folder, family).empty();
    return is_index_name(location.file, family) || family.has_content(*folder.open(location.file));
}

Checkpoint open_model_files(const Location& location, const FileFamily& family) {
    const Store& folder = *location.folder;
    const FileSet set =
        location.file.empty() ? set_in_folder(folder, family) : set_around_file(folder, location.file, family);
    const bool is_one_file = set.index.empty() && set.files.size() == 1;
    Checkpoint checkpoint;
    if (is_one_file) {
        const SharedSource file = folder.open(set.files.front());
        reject_empty_or_lfs_pointer(*file);
        checkpoint = family.open_file(file);
        checkpoint.files = {file};
    } else {
        checkpoint = open_set(folder, set, family);
    }
    append(checkpoint.notices, set.notices);
    if (!is_one_file || location.file.empty()) adopt_folder(checkpoint, folder);
    return checkpoint;
}

}  // namespace shardwright
