#include "converters/formats/model_parts.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

std::string_view stem_for(const Checkpoint& checkpoint, std::string_view usual) {
    const auto has_file = [](const std::vector<SharedSource>& files, std::string_view prefix) {
        return std::ranges::any_of(files, [&](const SharedSource& file) { return file->name().starts_with(prefix); });
    };
    if (has_file(checkpoint.files, "diffusion_pytorch_model")) return "diffusion_pytorch_model";
    const bool is_adapter =
        has_file(checkpoint.files, "adapter_model") ||
        (has_file(checkpoint.side_files, "adapter_config.json") && !has_file(checkpoint.side_files, "config.json"));
    return is_adapter ? "adapter_model" : usual;
}

std::string index_text(const Checkpoint& checkpoint, const std::vector<ModelPart>& parts,
                       const std::vector<std::string>& extra_names) {
    std::vector<std::string> lines;
    const auto add = [&](const std::string& name, const ModelPart& part) {
        lines.push_back(fmt::format("    {}: {}", json_string(name), json_string(part.name)));
    };
    for (const std::string& name : extra_names) add(name, parts.front());
    for (const ModelPart& part : parts) {
        for (const std::size_t tensor : part.tensors) add(checkpoint.tensors[tensor].name, part);
    }
    return fmt::format("{{\n  \"metadata\": {{\n    \"total_size\": {}\n  }},\n  \"weight_map\": {{\n{}\n  }}\n}}\n",
                       totals_of(checkpoint).bytes, join(lines, ",\n"));
}

}  // namespace

ModelParts split_model(const Checkpoint& checkpoint, std::int64_t max_file_size, std::string_view stem,
                       std::string_view suffix, const std::vector<std::string>& extra_names) {
    std::vector<ModelPart> parts(1);
    std::int64_t filled = 0;
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        const std::int64_t bytes = checkpoint.tensors[i].byte_count();
        if (filled > 0 && bytes > 0 && bytes > max_file_size - filled) {
            parts.emplace_back();
            filled = 0;
        }
        parts.back().tensors.push_back(i);
        filled += bytes;
    }

    stem = stem_for(checkpoint, stem);
    if (parts.size() == 1) {
        parts.front().name = fmt::format("{}{}", stem, suffix);
        return {std::move(parts), "", ""};
    }
    for (std::size_t i = 0; i < parts.size(); ++i) {
        parts[i].name = fmt::format("{}-{:05}-of-{:05}{}", stem, i + 1, parts.size(), suffix);
    }
    std::string index = index_text(checkpoint, parts, extra_names);
    return {std::move(parts), fmt::format("{}{}.index.json", stem, suffix), std::move(index)};
}

void require_one_part(const ModelParts& model, const std::filesystem::path& target) {
    if (model.parts.size() == 1) return;
    throw Error(ErrorKind::usage, "--max-file-size needs {} files, but {} names one. Give the target a folder's name.",
                model.parts.size(), target.string());
}

bool is_nested(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.tensors, [](const Tensor& tensor) { return tensor.path.size() > 1; });
}

void omit_metadata(const Checkpoint& checkpoint, std::vector<Omission>& omissions) {
    for (const auto& [key, text] : checkpoint.metadata) {
        // "format" only says which framework wrote a safetensors file.
        if (key != "format") omit(omissions, "header metadata, for which the target has no place", key);
    }
}

}  // namespace shardwright
