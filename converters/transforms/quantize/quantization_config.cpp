#include "converters/transforms/quantize/quantization_config.h"

#include <algorithm>
#include <array>

#include "converters/containers/python_json.h"
#include "converters/model/config_json.h"
#include "converters/model/side_file_kinds.h"
#include "converters/transforms/quantize/pairs.h"
#include "core/base/text.h"

namespace shardwright {

Value quantization_config(const Checkpoint& checkpoint) {
    const Value config = config_json::read(checkpoint);
    const ValueRef section = config_json::setting(config, "quantization_config");
    if (is_given(section)) return Value(section);
    const ValueRef older = config_json::setting(config, "compression_config");
    return older.find("quant_method") || older.find("config_groups") ? Value(older) : Value();
}

bool has_quantization_file(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.side_files, [](const SharedSource& file) {
        return side_file_kind(file->name()) == SideFileKind::quantization;
    });
}

bool stores_codes(ValueRef quantization) {
    static constexpr auto methods =
        std::to_array<std::string_view>({"aqlm", "auto-round", "awq", "bitsandbytes", "eetq", "fbgemm_fp8", "fp8",
                                         "gptq", "hqq", "modelopt", "mxfp4", "quanto", "torchao"});
    if (!quantization) return false;
    const auto field = [&](std::string_view name) { return config_json::text_of(quantization.find(name)); };
    const std::string method = lower_case(field("quant_method"));
    // Old releases of bitsandbytes name no method.
    if (method.empty()) return quantization.find("load_in_8bit") || quantization.find("load_in_4bit");
    const bool is_for_the_cache_alone = is_given(quantization.find("kv_cache_scheme")) &&
                                        !is_given(quantization.find("quant_algo")) &&
                                        !is_given(quantization.find("config_groups"));
    if (is_for_the_cache_alone) return false;
    if (method == "bitnet") return field("quantization_mode") != "online" && field("linear_class") != "autobitlinear";
    if (method == "compressed-tensors") {
        return field("quantization_status") == "compressed" && field("format") != "dense";
    }
    return std::ranges::count(methods, method) > 0;
}

bool remove_quantization_config(Checkpoint& checkpoint) {
    std::erase_if(checkpoint.side_files, [&](const SharedSource& file) {
        if (side_file_kind(file->name()) != SideFileKind::quantization) return false;
        omit(checkpoint.omissions, "it describes a quantisation that is undone", file->name(),
             Omission::Kind::redundant);
        return true;
    });
    const bool had_older = config_json::edit(checkpoint, "compression_config", std::nullopt);
    return config_json::edit(checkpoint, "quantization_config", std::nullopt) || had_older;
}

bool has_stale_quantization_config(const Checkpoint& checkpoint) {
    const auto is_plain = [](const Tensor& tensor) {
        const bool is_float = kind_of(tensor.dtype) == NumberKind::floating && width_of(tensor.dtype) > 1;
        return (is_float || tensor.shape.size() < 2 || tensor.dtype == DType::int64) && tensor.quantized_with.empty() &&
               tensor.name.find("weight_scale") == std::string::npos;
    };
    return stores_codes(quantization_config(checkpoint)) && std::ranges::all_of(checkpoint.tensors, is_plain) &&
           std::ranges::none_of(checkpoint.items, &Item::is_foreign_tensor);
}

}  // namespace shardwright
