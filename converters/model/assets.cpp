/// Which side files a model gets when they come from two places.

#include <algorithm>
#include <array>

#include "converters/containers/python_json.h"
#include "converters/model/config_json.h"
#include "converters/model/model_files.h"
#include "converters/model/own_config.h"
#include "converters/model/side_file_kinds.h"
#include "converters/model/special_tokens.h"
#include "converters/model/tokenizer.h"
#include "core/base/error.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

/// A module's folder may hold a tokenizer of its own, which is not the model's.
SideFileKind kind_at_top(const std::string& name) {
    const SideFileKind kind = side_file_kind(name);
    const bool is_inside = name.find('/') != std::string::npos && !name.starts_with("additional_chat_templates/");
    return is_inside ? SideFileKind::other : kind;
}

bool has_kind(std::span<const SharedSource> files, SideFileKind kind) {
    return std::ranges::any_of(files, [&](const SharedSource& file) { return kind_at_top(file->name()) == kind; });
}

bool has_quantized_numbers(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.tensors, [](const Tensor& tensor) {
        return tensor.shape.size() > 1 &&
               (kind_of(tensor.dtype) != NumberKind::floating || width_of(tensor.dtype) == 1);
    });
}

/// Whether a file among the assets is about that folder's own weights, or would replace one that is about ours.
bool stays_with_assets(const Checkpoint& checkpoint, const std::string& name) {
    const SideFileKind kind = side_file_kind(name);
    if (kind == SideFileKind::quantization) return !has_quantized_numbers(checkpoint);
    if (kind == SideFileKind::document || kind == SideFileKind::weights) return side_file(checkpoint, name) != nullptr;
    return name == "adapter_config.json";
}

void take_assets(Model& model, const std::filesystem::path& path) {
    Checkpoint& checkpoint = model.checkpoint;
    if (std::error_code ignored; !std::filesystem::is_directory(path, ignored)) {
        config_json::replace(model, open_file(path));
        if (model.config.readable_given()) return;
        throw Error(ErrorKind::usage, "{} has no model_type, so it is not a Hugging Face config.json", path.string());
    }
    const auto folder = folder_store(path);
    std::vector<std::string> names = model_files_in(*folder);
    std::erase_if(names, [&](const std::string& name) { return stays_with_assets(checkpoint, name); });
    if (std::ranges::none_of(names,
                             [](const std::string& name) { return side_file_kind(name) < SideFileKind::code; })) {
        throw Error(ErrorKind::usage, "{} holds neither a config.json nor a tokenizer", path.string());
    }
    if (std::ranges::count(names, "config.json") > 0 && keeps_own_config(model, folder->open("config.json"))) {
        std::erase(names, "config.json");
    }
    std::vector<SharedSource> files;
    files.reserve(names.size());
    for (const std::string& name : names) files.push_back(folder->open(name));
    take_side_files(checkpoint, files);
    model.follow_settings();
    for (const std::string& name : files_beside(*folder, names)) {
        omit(checkpoint.omissions, "beside the given assets, but not among them", folder->label(name),
             Omission::Kind::redundant);
    }
}

}  // namespace

void take_side_files(Checkpoint& checkpoint, std::span<const SharedSource> files) {
    using enum SideFileKind;
    const auto settings = std::ranges::find(files, "tokenizer_config.json", &ByteSource::name);
    const bool had_template_file = has_kind(checkpoint.side_files, chat_template);
    const Value inline_template = had_template_file && settings != files.end()
                                      ? Value(read_python_json(**settings).find("chat_template"))
                                      : Value();
    const bool brings_vocabulary = has_kind(files, vocabulary);
    const bool brings_template = has_kind(files, chat_template) || is_given(inline_template);
    const bool has_processor = has_kind(checkpoint.side_files, processor);

    std::erase_if(checkpoint.side_files, [&](const SharedSource& old) {
        const std::string& name = old->name();
        if (std::ranges::count(files, name, &ByteSource::name) > 0) return false;
        const SideFileKind kind = kind_at_top(name);
        if (kind == chat_template && !brings_template) {
            if (!brings_vocabulary || has_processor) return false;  // It is the processor's too.
            omit(checkpoint.omissions, "the chat template of a tokenizer that is replaced by one without any", name);
            return true;
        }
        const bool is_replaced = kind == chat_template ||
                                 (brings_vocabulary && (kind == vocabulary || kind == tokenizer)) ||
                                 (settings != files.end() && name == "special_tokens_map.json");
        if (is_replaced) {
            omit(checkpoint.omissions, "of the tokenizer that is replaced", name, Omission::Kind::redundant);
        }
        return is_replaced;
    });
    for (const SharedSource& file : files) set_side_file(checkpoint, file);

    // A processor does not look into the tokenizer's config for its template.
    if (has_processor && inline_template.is(ValueKind::text) && !has_kind(files, chat_template)) {
        set_side_file(checkpoint, memory_source(std::string(inline_template.as_string()), "chat_template.jinja",
                                                (*settings)->label()));
    }
}

Model hf_assets_at(const std::filesystem::path& path, std::shared_ptr<const Families> families) {
    Model assets{.checkpoint = {}, .families = std::move(families)};
    assets.checkpoint.label = path.string();
    take_assets(assets, path);
    return assets;
}

void add_hf_assets(Model& model, const std::filesystem::path& path) {
    Checkpoint& checkpoint = model.checkpoint;
    Checkpoint former;
    former.side_files = checkpoint.side_files;
    take_assets(model, path);
    const SharedSource settings = side_file(checkpoint, "tokenizer_config.json");
    if (!has_tokenizer(checkpoint) && !settings) return;
    const bool is_same =
        settings == side_file(former, "tokenizer_config.json") &&
        side_file(checkpoint, "special_tokens_map.json") == side_file(former, "special_tokens_map.json");
    const bool has_new_configs =
        std::ranges::any_of(std::array{"config.json", "generation_config.json"},
                            [&](auto name) { return side_file(checkpoint, name) != side_file(former, name); });
    // A tokenizer that stays may be newer than the base's configs.
    if (is_same || !has_tokenizer(former)) {
        if (!is_same || has_new_configs) append(checkpoint.notices, follow_end_token(model));
        return;
    }
    append(checkpoint.notices, follow_special_tokens(model, former));
}

void keep_hf_assets(Checkpoint& checkpoint) {
    const auto has_adapter = [](const Omission& omission) {
        return omission.kind == Omission::Kind::lost && std::ranges::count(omission.names, "adapter_config.json") > 0;
    };
    if (std::ranges::any_of(checkpoint.omissions, has_adapter)) {
        checkpoint.notices.push_back(
            harm("adapter-unmerged",
                 "{} holds a model and an adapter. transformers loads the two together, and the target would have "
                 "only the model.",
                 checkpoint.label)
                .with({"adapter", "FILE", "Merge the adapter, by its adapter_model file"}));
    }
    Checkpoint before;
    before.side_files = checkpoint.side_files;
    for (const SharedSource& file : before.side_files) {
        if (side_file_kind(file->name()) != SideFileKind::trainer) continue;
        std::erase(checkpoint.side_files, file);
        const std::string name(original_name(file->name()));
        const bool is_config = name == "config.json" || name == "generation_config.json";
        if (is_model_side_file(name) && !side_file(checkpoint, name) &&
            (is_config || tokenizer_file(before, name) == file)) {
            set_side_file(checkpoint, range_source(ByteRange::all_of(file), name, file->label()));
        } else {
            omit(checkpoint.omissions, "the trainer's own files", file->name(), Omission::Kind::redundant);
        }
    }
}

}  // namespace shardwright::recipes
