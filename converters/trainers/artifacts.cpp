#include "converters/trainers/artifacts.h"

#include <nlohmann/json.hpp>

#include "converters/trainers/naming.h"
#include "core/base/json.h"

namespace shardwright::runs {
namespace {

std::string text_field(const Folder& folder, const char* file, const char* key) {
    const Json json = parse_json(folder.text_of(file), folder.label(file));
    return json.contains(key) && json[key].is_string() ? json[key].get<std::string>() : "";
}

}  // namespace

std::optional<AdapterRecord> adapter_record(const Folder& step) {
    const Folder weights = step / weights_in(step);
    if (const char* file = "adapter_metadata.json"; weights.has_file(file)) {
        return AdapterRecord{text_field(weights, file, "model_ckpt_path")};
    }
    if (const char* file = "adapter_config.json"; weights.has_file(file)) {
        return AdapterRecord{text_field(weights, file, "base_model_name_or_path"), false};
    }
    return std::nullopt;
}

Folder context_of(const Folder& step) {
    return step.has_folder("context") ? step / "context" : step;
}

Folder tokenizer_of(const Folder& step) {
    const Folder context = context_of(step);
    if (const std::string name = context.folder_like("*tokenizer*"); !name.empty()) return context / name;
    for (const char* path : {"", "huggingface", "actor/huggingface"}) {
        Folder folder = context / path;
        for (const char* glob : {"*tokenizer*", "*vocab*", "*.model", "*.tiktoken"}) {
            if (!folder.file_like(glob).empty()) return folder;
        }
    }
    return {};
}

}  // namespace shardwright::runs
