#include "converters/transforms/quantize/cast_model.h"

#include <re2/re2.h>

#include <map>

#include "converters/transforms/quantize/dequantize.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/side_files.h"

namespace shardwright {
namespace {

/// A quantised weight means nothing without its scales, and rounding either changes the model.
void refuse_quantized(const Checkpoint& checkpoint, DType dtype) {
    for (const Tensor& tensor : checkpoint.tensors) {
        if (tensor.quantized_with.empty() || kind_of(tensor.dtype) != NumberKind::floating || tensor.dtype == dtype) {
            continue;
        }
        throw Error(ErrorKind::unsupported,
                    "{}: '{}' and '{}' are a quantised weight and its scales. A plain cast to {} would give wrong "
                    "numbers; convert without --dtype, or dequantise with --dtype bfloat16.",
                    checkpoint.label, tensor.name, tensor.quantized_with, name_of(dtype));
    }
}

/// An 8-bit weight may have scales under a name that was not recognised, or have lost them on an earlier conversion.
void check_unscaled(Checkpoint& checkpoint, DType dtype) {
    std::map<std::string_view, const Tensor*> scales;
    for (const Tensor& tensor : checkpoint.tensors) {
        const std::size_t at = tensor.name.rfind("weight_scale");
        if (at != std::string::npos) scales[std::string_view(tensor.name).substr(0, at)] = &tensor;
    }
    std::vector<std::string> unscaled;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (kind_of(tensor.dtype) != NumberKind::floating || width_of(tensor.dtype) > 1 || tensor.dtype == dtype) {
            continue;
        }
        const std::size_t at = tensor.name.rfind("weight");
        if (at == std::string::npos) continue;
        const auto own = scales.find(std::string_view(tensor.name).substr(0, at));
        if (own != scales.end()) {
            throw Error(ErrorKind::unsupported,
                        "{}: '{}' seems to be the scales of '{}', but not under a name that says how to apply them. "
                        "Convert with --rename first, so that the names end in weight and weight_scale_inv.",
                        checkpoint.label, own->second->name, tensor.name);
        }
        unscaled.push_back(tensor.name);
    }
    if (unscaled.empty()) return;
    checkpoint.notices.push_back(warning(
        "scales-missing", "No scales were found for the 8-bit {}. If there were any, the cast gives wrong numbers.",
        quote_some(unscaled)));
}

/// Every tower of a model has a dtype of its own, at any depth.
void correct_config(Checkpoint& checkpoint, DType dtype) {
    static const RE2 field(R"re(("(?:torch_)?dtype"\s*:\s*)"(?:float64|float32|float16|bfloat16)")re");
    if (width_of(dtype) == 1) return;  // transformers cannot build a model in 8 bits.
    const bool has_changed = edit_side_file(checkpoint, "config.json", [&](std::string text) {
        RE2::GlobalReplace(&text, field, fmt::format(R"(\1"{}")", name_of(dtype)));
        return text;
    });
    if (has_changed)
        checkpoint.notices.push_back(note("config-dtype", "The dtype in config.json becomes {}.", name_of(dtype)));
}

}  // namespace

Checkpoint cast_model(Checkpoint checkpoint, DType dtype) {
    require_cast_target(dtype);
    if (width_of(dtype) > 1) checkpoint = dequantize(std::move(checkpoint), dtype);
    refuse_quantized(checkpoint, dtype);
    check_unscaled(checkpoint, dtype);
    checkpoint = cast(std::move(checkpoint), dtype);
    correct_config(checkpoint, dtype);
    return checkpoint;
}

}  // namespace shardwright
