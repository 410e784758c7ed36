#include "converters/transforms/quantize/quantization_config.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "converters/model/config_json.h"
#include "converters/model/side_file_kinds.h"
#include "converters/transforms/quantize/pairs.h"
#include "core/base/text.h"

namespace shardwright {

Json quantization_config(const ModelConfig& config) {
    const auto setting = [&](std::string_view key) {
        const Json& top = member_of(config.document(), key);
        return top.is_null() ? member_of(member_of(config.document(), "text_config"), key) : top;
    };
    if (Json section = setting("quantization_config"); !section.is_null()) return section;
    const Json older = setting("compression_config");
    return older.contains("quant_method") || older.contains("config_groups") ? older : Json();
}

bool has_quantization_file(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.side_files, [](const SharedSource& file) {
        return side_file_kind(file->name()) == SideFileKind::quantization;
    });
}

bool stores_codes(const Json& quantization) {
    static constexpr auto methods =
        std::to_array<std::string_view>({"aqlm", "auto-round", "awq", "bitsandbytes", "eetq", "fbgemm_fp8", "fp8",
                                         "gptq", "hqq", "modelopt", "mxfp4", "quanto", "torchao"});
    const auto field = [&](std::string_view name) { return member_of(quantization, name); };
    const Json stated = field("quant_method");
    const std::string method = stated.is_string() ? lower_case(stated.get<std::string>()) : "";
    // Old releases of bitsandbytes name no method.
    if (method.empty()) return quantization.contains("load_in_8bit") || quantization.contains("load_in_4bit");
    const bool is_for_the_cache_alone =
        !field("kv_cache_scheme").is_null() && field("quant_algo").is_null() && field("config_groups").is_null();
    if (is_for_the_cache_alone) return false;
    if (method == "bitnet") return field("quantization_mode") != "online" && field("linear_class") != "autobitlinear";
    if (method == "compressed-tensors") {
        return field("quantization_status") == "compressed" && field("format") != "dense";
    }
    return std::ranges::count(methods, method) > 0;
}

bool remove_quantization_config(Model& model) {
    Checkpoint& checkpoint = model.checkpoint;
    std::erase_if(checkpoint.side_files, [&](const SharedSource& file) {
        if (side_file_kind(file->name()) != SideFileKind::quantization) return false;
        omit(checkpoint.omissions, "it describes a quantisation that is undone", file->name(),
             Omission::Kind::redundant);
        return true;
    });
    const bool had_older = config_json::edit(model, "compression_config", std::nullopt);
    return config_json::edit(model, "quantization_config", std::nullopt) || had_older;
}

bool has_stale_quantization_config(const Model& model) {
    const Checkpoint& checkpoint = model.checkpoint;
    const auto is_plain = [](const Tensor& tensor) {
        const bool is_float = kind_of(tensor.dtype) == NumberKind::floating && width_of(tensor.dtype) > 1;
        return (is_float || tensor.shape.size() < 2 || tensor.dtype == DType::int64) && tensor.quantized_with.empty() &&
               tensor.name.find("weight_scale") == std::string::npos;
    };
    return stores_codes(quantization_config(model.config)) && std::ranges::all_of(checkpoint.tensors, is_plain) &&
           std::ranges::none_of(checkpoint.items, &Item::is_foreign_tensor);
}

}  // namespace shardwright
