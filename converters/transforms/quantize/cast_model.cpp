#include "converters/transforms/quantize/cast_model.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "converters/model/config_json.h"
#include "converters/model/family_tensors.h"
#include "converters/transforms/quantize/dequantize.h"
#include "converters/transforms/quantize/quantization_config.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"

namespace shardwright {
namespace {

/// Both are patterns: of a whole `model_type`, and of a part of a tensor's name.
struct Float32Names {
    const char* model_types;
    const char* names;
    bool is_for_float16_alone = false;
};

/// For the model types that have no family's file: what transformers holds in float32 in a model of 16 bits, by its
/// `_keep_in_fp32_modules_strict`, and in one of float16 also by its `_keep_in_fp32_modules`.
constexpr auto float32_names = std::to_array<Float32Names>({
    // A router's balancing bias moves in steps that 16 bits cannot hold, under any framework's name for it.
    {".*", "e_score_correction_bias|expert_bias"},
    {"axk[12]|deepseek_ocr2|ernie4_5(_vl)?_moe|exaone_moe|glm4v_moe(_text)?|hy_v3|kimi_linear|mimo_v2_flash|"
     "minicpm5_moe|mistral_large4|solar_open",
     R"(gate\.weight)"},
    {"kimi_linear", "dt_bias"},
    {"deepseek_v4", "attn_hc|ffn_hc|hc_head|sinks|position_bias|norm"},
    {"voxtral", "embed_positions"},
    {"kyutai_speech_to_text", "codec_model"},
    {"u?mt5|pop2piano|udop", R"((^|\.)wo\.)", true},
    {"afmoe", "norm", true},
    {"axk2|mistral_large4", R"(indexer\.weights_proj)", true},
    {"deepseek_v4", R"(compressor\.(indexer\.)?(kv_proj|gate_proj|scorer\.weights_proj))", true},
    {"blip-2", "query_tokens|qformer", true},
    {"instructblip(video)?", "query_tokens", true},
    {"longcat_flash", R"(classifier\.weight)", true},
    {"rwkv", "time_decay|time_first", true},
});

/// A row is known by its module and its last key, which wrappers and transformers' renamings leave as they are.
void add_float32_rows(std::vector<std::string>& patterns, const Family& family, DType dtype) {
    const FamilyTensors tensors(family);
    for (const TensorRow& row : tensors.rows()) {
        if (row.float32 == TensorRow::Float32::never) continue;
        if (row.float32 == TensorRow::Float32::beside_float16 && dtype != DType::float16) continue;
        const std::vector<std::string_view> keys = split(row.name, '.');
        const bool has_module = keys.size() > 1 && !keys[keys.size() - 2].ends_with('}');
        const std::string end =
            fmt::format("{}{}", has_module ? fmt::format("{}.", keys[keys.size() - 2]) : "", keys.back());
        patterns.push_back(fmt::format(R"((^|\.){}$)", RE2::QuoteMeta(end)));
    }
}

/// Finds the names of the tensors that a cast to less than float32 must not round.
std::string pattern_of_unrounded(const Model& model, DType dtype) {
    const ModelConfig config = model.config.readable_given();
    std::vector<std::string> patterns{R"((weight_scale|[._]amax|_extra_state)[^.]*$)"};
    if (!quantization_config(config).is_null()) patterns.emplace_back("scale[^.]*$");
    for (const char* key : {"model_type", "text_config.model_type"}) {
        const Json stated = config.value(key);
        if (!stated.is_string()) continue;
        const auto& type = stated.get_ref<const std::string&>();
        if (const Family* family = model.families->find(type)) add_float32_rows(patterns, *family, dtype);
        for (const Float32Names& kept : float32_names) {
            if (kept.is_for_float16_alone && dtype != DType::float16) continue;
            if (RE2::FullMatch(type, kept.model_types)) patterns.emplace_back(kept.names);
        }
    }
    return join(patterns, "|");
}

void refuse_requantizing(const Checkpoint& checkpoint, DType dtype) {
    const std::vector<QuantizedWeight> pairs = quantized_weights(checkpoint);
    if (pairs.empty()) return;
    throw Error(ErrorKind::unsupported,
                refusal("quantized-cast",
                        "{}: '{}' and '{}' are a quantised weight and its scales. A plain cast to {} would give wrong "
                        "numbers. Without a dtype they are carried as they are.",
                        checkpoint.label, pairs.front().weight->name, pairs.front().scales->name, name_of(dtype))
                    .with({"dtype", "bfloat16", "Dequantise them"}));
}

void report_packed_weights(Checkpoint& checkpoint) {
    std::vector<std::string> packed;
    for (const Tensor* weight : unscaled_weights(checkpoint)) {
        if (!is_float8(weight->dtype)) packed.push_back(weight->name);
    }
    if (packed.empty()) return;
    checkpoint.notices.push_back(harm("weights-not-cast",
                                      "{} would stay packed or quantised, and any scales would be rounded.",
                                      quote_some(packed))
                                     .about(packed));
}

}  // namespace

void cast_model(Model& model, DType dtype) {
    Checkpoint& checkpoint = model.checkpoint;
    require_cast_target(dtype);
    if (width_of(dtype) == 1) {
        refuse_requantizing(checkpoint, dtype);
    } else {
        dequantize(model, dtype);
    }
    report_packed_weights(checkpoint);
    const RE2 unrounded(pattern_of_unrounded(model, dtype));
    checkpoint = cast(std::move(checkpoint), dtype, [&](const Tensor& tensor) {
        return width_of(dtype) < std::max(width_of(tensor.dtype), width_of(DType::float32)) &&
               RE2::PartialMatch(tensor.name, unrounded);
    });
    // transformers cannot build a model in 8 bits.
    if (width_of(dtype) > 1 && config_json::set_dtype(model, name_of(dtype))) {
        checkpoint.notices.push_back(note("config-dtype", "The dtype in config.json becomes {}.", name_of(dtype)));
    }
}

bool has_quantized_weights(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.tensors, [](const Tensor& tensor) { return !tensor.quantized_with.empty(); });
}

}  // namespace shardwright
