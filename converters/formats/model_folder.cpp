#include "converters/formats/model_folder.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/base/error.h"
#include "core/base/sentence.h"
#include "core/base/text.h"

namespace shardwright {

bool has_suffix(std::string_view name, std::span<const std::string_view> suffixes) {
    return std::ranges::any_of(suffixes, [&](std::string_view suffix) { return name.ends_with(suffix); });
}

std::vector<std::string> files_where(const Store& folder, const std::function<bool(const std::string&)>& test) {
    std::vector<std::string> found;
    std::ranges::copy_if(folder.list().files, std::back_inserter(found),
                         [&](const std::string& name) { return !name.starts_with('.') && test(name); });
    return found;
}

void take_part(Checkpoint& whole, const SharedSource& file, const std::vector<std::string>& names,
               const std::function<void()>& take) {
    whole.files.push_back(file);
    try {
        take();
    } catch (const Error& error) {
        std::string message = as_sentence(error.within(file->label()).what());
        if (!names.empty()) message += fmt::format(" It should hold {}.", quote_some(names));
        whole.damage.push_back({std::move(message), names, DamageKind::file});
    }
}

void open_part(Checkpoint& whole, const Store& folder, const std::string& name, const std::vector<std::string>& names,
               const std::function<void(const SharedSource&)>& open) {
    const SharedSource file = folder.open_or_placeholder(name);
    take_part(whole, file, names, [&] {
        reject_empty_or_lfs_pointer(*file);
        open(file);
    });
}

void add_side_file(Checkpoint& checkpoint, const Store& folder, const std::string& name) {
    try {
        checkpoint.side_files.push_back(folder.open(name));
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io) throw;
        omit(checkpoint.omissions, "not copied, since it is a broken link or not a regular file", name);
    }
}

void adopt_folder(Checkpoint& checkpoint, const Store& folder, const std::vector<std::string>& own_folders) {
    static constexpr auto weight_suffixes =
        std::to_array<std::string_view>({".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".distcp", ".metadata", ".h5",
                                         ".msgpack", ".onnx", ".gguf", ".tflite", ".ot", ".nemo"});
    checkpoint.label = folder.label("");
    checkpoint.is_folder = true;
    std::set<std::string> used(own_folders.begin(), own_folders.end());
    for (const SharedSource& file : checkpoint.files) used.insert(file->name().substr(0, file->name().find('/')));
    for (const std::string& name : files_where(folder, [&](const std::string& file) { return !used.contains(file); })) {
        if (has_suffix(name.substr(0, name.rfind(".index.")), weight_suffixes)) {
            omit(checkpoint.omissions, "other weights or state in the source's folder, not part of this checkpoint",
                 name);
        } else {
            add_side_file(checkpoint, folder, name);
        }
    }
    for (const std::string& name : folder.list().folders) {
        if (name.starts_with('.') || used.contains(name)) continue;
        omit(checkpoint.omissions, "folders inside the source are not copied", name + "/");
    }
}

}  // namespace shardwright
