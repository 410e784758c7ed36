#include "converters/formats/model_folder.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>

#include "converters/model/model_files.h"
#include "converters/model/side_file_kinds.h"
#include "core/base/error.h"
#include "core/base/sentence.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

std::vector<std::string> trainers_files_in(const Store& folder) {
    std::vector<std::string> names =
        files_where(folder, [](const std::string& name) { return side_file_kind(name) == SideFileKind::trainer; });
    // Megatron-Bridge keeps a copy of the tokenizer in each step.
    if (!folder.has_file("run_config.yaml") || !folder.has_folder("tokenizer")) return names;
    if (const auto tokenizer = folder.subfolder("tokenizer")) {
        for (const std::string& name : model_files_in(*tokenizer)) names.push_back("tokenizer/" + name);
    }
    return names;
}

/// Whether `name` is the checkpoint's model in another framework or precision, as the hub has them side by side.
bool is_other_edition(const Checkpoint& checkpoint, const std::string& name) {
    static const RE2 edition(R"((adapter_)?((?:diffusion_)?pytorch_|tf_|flax_)?(model|consolidated)(\.fp\d+|\.bf16)?)"
                             R"((?:-\d+-of-\d+|\.\d+)?(\.[a-z0-9]+)(?:\.index(\.\w+)?\.json)?)");
    const auto parts_of = [](const std::string& file) {
        std::array<std::string, 6> parts;
        RE2::FullMatch(file, edition, parts.data(), &parts[1], &parts[2], &parts[3], &parts[4], &parts[5]);
        return parts;
    };
    if (checkpoint.files.empty()) return false;
    const auto own = parts_of(checkpoint.files.back()->name());
    const auto other = parts_of(name);
    return !own[2].empty() && !other[2].empty() && own[0] == other[0] && own != other;
}

/// Whether adapter_config.json is about weights that lie beside the checkpoint. With it and without them, transformers
/// could not load a target.
bool has_adapter_beside(const Checkpoint& checkpoint, const Store& folder) {
    const auto is_adapters = [](const std::string& name) { return name.starts_with("adapter_model"); };
    const auto is_factor = [](const Tensor& tensor) { return tensor.name.find("lora_") != std::string::npos; };
    return folder.has_file("config.json") && std::ranges::any_of(folder.list().files, is_adapters) &&
           std::ranges::none_of(checkpoint.files, is_adapters, &ByteSource::name) &&
           std::ranges::none_of(checkpoint.tensors, is_factor);
}

}  // namespace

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
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        std::string message = as_sentence(error.within(file->label()).what());
        if (!names.empty()) message += fmt::format(" It should hold {}.", quote_some(names));
        whole.damage.push_back({std::move(message), names, DamageKind::file, {file->label()}});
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
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        omit(checkpoint.omissions, "not copied, since it is a broken link or not a regular file", name);
    }
}

void leave_behind(Checkpoint& checkpoint, const std::string& name) {
    const SideFileKind kind = side_file_kind(name);
    std::vector<Omission>& omissions = checkpoint.omissions;
    if (kind == SideFileKind::by_product) {
        omit(omissions, "hidden files, logs, scripts, data, pictures and exports", name, Omission::Kind::redundant);
    } else if (is_other_edition(checkpoint, name)) {
        omit(omissions, "the same model in another framework or precision", name, Omission::Kind::redundant);
    } else if (kind == SideFileKind::weights || kind == SideFileKind::state || name == "adapter_config.json") {
        omit(omissions, "other weights or state in the source's folder, not part of this checkpoint", name);
    } else {
        omit(omissions, "in the source's folder, but not of a kind that belongs to a model", name);
    }
}

void adopt_folder(Checkpoint& checkpoint, const Store& folder, const std::vector<std::string>& own_folders) {
    checkpoint.label = folder.label("");
    checkpoint.is_folder = true;
    std::set<std::string> used(own_folders.begin(), own_folders.end());
    for (const SharedSource& file : checkpoint.files) used.insert(file->name().substr(0, file->name().find('/')));

    std::vector<std::string> taken = model_files_in(folder);
    std::ranges::copy(trainers_files_in(folder), std::back_inserter(taken));
    std::erase_if(taken, [&](const std::string& name) { return used.contains(name.substr(0, name.find('/'))); });
    if (has_adapter_beside(checkpoint, folder)) std::erase(taken, "adapter_config.json");
    std::ranges::sort(taken, natural_less);
    for (const std::string& name : taken) add_side_file(checkpoint, folder, name);

    taken.insert(taken.end(), used.begin(), used.end());
    for (const std::string& name : files_beside(folder, taken)) leave_behind(checkpoint, name);
}

}  // namespace shardwright
