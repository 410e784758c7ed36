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
    return is_given(section) ? Value(section) : Value();
}

bool stores_codes(ValueRef quantization) {
    // Old releases of bitsandbytes name no method.
    static constexpr auto methods =
        std::to_array<std::string_view>({"", "aqlm", "auto-round", "awq", "bitsandbytes", "eetq", "fbgemm_fp8", "fp8",
                                         "gptq", "hqq", "modelopt", "mxfp4", "quanto", "torchao"});
    if (!quantization) return false;
    const auto field = [&](std::string_view name) { return config_json::text_of(quantization.find(name)); };
    const std::string method = lower_case(field("quant_method"));
    if (method == "bitnet") return field("quantization_mode") != "online" && field("linear_class") != "autobitlinear";
    if (method == "compressed-tensors")
        return field("quantization_status") == "compressed" && field("format") != "dense";
    return std::ranges::count(methods, method) > 0;
}

bool remove_quantization_config(Checkpoint& checkpoint) {
    std::erase_if(checkpoint.side_files, [&](const SharedSource& file) {
        if (side_file_kind(file->name()) != SideFileKind::quantization) return false;
        omit(checkpoint.omissions, "it describes a quantisation that is undone", file->name(),
             Omission::Kind::redundant);
        return true;
    });
    return config_json::edit(checkpoint, "quantization_config", std::nullopt);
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
