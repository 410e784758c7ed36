#include "converters/trainers/artifacts.h"

#include <nlohmann/json.hpp>

#include "converters/trainers/conventions.h"
#include "core/base/json.h"

namespace shardwright::runs {
namespace {

std::string text_field(const fs::path& file, const char* key) {
    const Json json = parse_json(text_of(file), file.string());
    return json.contains(key) && json[key].is_string() ? json[key].get<std::string>() : "";
}

}  // namespace

std::optional<AdapterRecord> adapter_record(const fs::path& step) {
    const fs::path weights = weights_of(step);
    if (const fs::path file = weights / "adapter_metadata.json"; is_there(file)) {
        return AdapterRecord{text_field(file, "model_ckpt_path")};
    }
    if (const fs::path file = weights / "adapter_config.json"; is_there(file)) {
        return AdapterRecord{text_field(file, "base_model_name_or_path"), false};
    }
    return std::nullopt;
}

fs::path context_of(const fs::path& step) {
    if (is_folder(step / "context")) return step / "context";
    return is_folder(step) ? step : fs::path();
}

fs::path tokenizer_of(const fs::path& step) {
    fs::path context = context_of(step);
    if (context.empty()) return {};
    const Folder folder(context);
    if (const std::string name = folder.folder_like("*tokenizer*"); !name.empty()) return context / name;
    for (const char* glob : {"*tokenizer*", "*vocab*", "*.model", "*.tiktoken"}) {
        if (!folder.file_like(glob).empty()) return context;
    }
    return {};
}

}  // namespace shardwright::runs
