#include "converters/trainers/sight.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/model/side_file_kinds.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::runs {
namespace {

/// Listing a folder takes about as long as this many of its entries.
constexpr std::int64_t effort_of_a_folder = 200;

bool is_for_data(std::string_view name) {
    static const RE2 pattern(R"((?i)data(sets?)?|.*cache.*|context)");
    return RE2::FullMatch(name, pattern);
}

/// What git, a download, Python or the file system keeps, which may be another copy of everything.
bool is_a_tools_own(const std::string& name) {
    static const RE2 pattern(R"(\.(git|cache|dvc|venv|snapshots?|zfs)|__pycache__)");
    return RE2::FullMatch(name, pattern);
}

Sight sight_of_files(const Folder& folder, const std::string& path) {
    static const RE2 of_a_save(
        R"((?i)((adapter|(diffusion_)?pytorch|tf|flax|ema)_)?(model|weights|consolidated|checkpoint|ckpt|optimizer))"
        R"(([-_.].*)?\.(safetensors|bin|pt|pth|ckpt|h5|keras|msgpack)(\.tar|\.index\.json)?|)"
        R"(.*\.(distcp|nemo)|.*_states\.pt|\.metadata|_(CHECKPOINT_)?METADATA|manifest\.ocdbt|index\.h5)");
    static const RE2 of_tensors(R"(.*\.(safetensors|pt|pth|ckpt|keras|msgpack)(\.tar)?)");
    static const RE2 of_any_format(R"(.*\.(bin|h5|hdf5|np[yz]|pkl|tar|metadata|index\.json|zarray|zgroup)|zarr\.json|)"
                                   R"(checkpoint(_\d+)?)");
    constexpr int most_results = 64;
    const auto names = split(path, '/');
    const bool is_data = std::ranges::any_of(names, is_for_data);
    const bool is_aside = std::ranges::any_of(
        names, [](std::string_view name) { return !name.empty() && is_by_product(std::string(name)); });
    int results = 0;
    for (const std::string& name : folder.files()) {
        const bool has_tensors = RE2::FullMatch(name, of_tensors);
        if (RE2::FullMatch(name, of_a_save) || (!is_aside && (has_tensors || RE2::FullMatch(name, of_any_format)))) {
            return Sight::save;
        }
        results += has_tensors ? 1 : 0;
    }
    return results > 0 && results <= most_results && !is_data ? Sight::tensors : Sight::nothing;
}

}  // namespace

bool is_by_product(const std::string& path) {
    const std::string name = last_name(path);
    return is_for_data(name) || name.starts_with("tensorboard") ||
           side_file_kind(name + "/") == SideFileKind::by_product;
}

bool loops(const Folder& top, const std::string& path) {
    const auto link_at = [&](std::string name) -> std::optional<Store::Stat> {
        if (name.ends_with('/')) name.pop_back();
        try {
            const std::optional<Store::Stat> found = top.store()->stat(name);
            return found && found->is_link ? found : std::nullopt;
        } catch (const Error& error) {
            if (error.ends_the_run()) throw;
            return std::nullopt;
        }
    };
    const std::optional<Store::Stat> link = link_at(path);
    if (!link) return false;
    // A link to a missing file has an end, although nothing is there.
    if (link->leads_nowhere) return top.follow(path).second.empty();
    if (!path.ends_with('/')) return false;
    std::string tail = path;
    for (auto [above, name] = top.parent(); above; std::tie(above, name) = Folder(above).parent()) {
        tail.insert(0, name + "/");
    }
    for (; !tail.empty(); tail.erase(0, tail.find('/') + 1)) {
        if (const auto again = link_at(path + tail); again && again->time == link->time) return true;
    }
    return false;
}

Sight Lookout::look(const std::string& path) {
    effort_left_ = most_folders_ * effort_of_a_folder;
    return look_below(path);
}

Sight Lookout::look_below(const std::string& path) {
    if (const auto known = seen_.find(path); known != seen_.end()) return known->second;
    if (is_a_tools_own(last_name(path))) return Sight::nothing;
    if (effort_left_ <= 0) return Sight::unknown;
    if (loops(top_, path)) {
        circles_.push_back(path);
        return seen_[path] = Sight::nothing;
    }
    Folder folder;
    try {
        folder = top_ / path;
    } catch (const Error& error) {
        if (error.ends_the_run()) throw;
        return Sight::unknown;
    }
    ++folders_listed_;
    effort_left_ -= effort_of_a_folder + std::ssize(folder.files());
    Sight sight = sight_of_files(folder, path);
    for (const std::string& name : folder.folders()) {
        if (sight != Sight::save) sight = std::max(sight, look_below(path + name + "/"));
    }
    return sight == Sight::unknown ? sight : seen_[path] = sight;
}

}  // namespace shardwright::runs
