#include "converters/checks/quantization.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "converters/transforms/quantize/dequantize.h"
#include "converters/transforms/quantize/quantization_config.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::checks {
namespace {

/// The weights whose scales are asked for in vain. An unknown scheme may keep integers without any, but not float8.
std::vector<const Tensor*> weights_lacking_scales(const Checkpoint& checkpoint, const Json& quantization) {
    if (quantization.is_null() && !has_quantization_file(checkpoint)) return {};
    std::vector<const Tensor*> weights = unscaled_weights(checkpoint);
    if (!stores_codes(quantization)) {
        std::erase_if(weights, [](const Tensor* weight) { return !is_float8(weight->dtype); });
    }
    return weights;
}

/// Whether weights that config.json has quantised in each forward pass now go to a trainer that does not read it.
bool loses_online_quantization(const Checkpoint& checkpoint, const Json& quantization) {
    return checkpoint.settings && !checkpoint.format.starts_with("megatron") && !quantization.is_null() &&
           !stores_codes(quantization);
}

std::set<std::int64_t> cuts_along(const auto& shards, std::size_t axis) {
    std::set<std::int64_t> cuts;
    for (const auto& shard : shards) {
        if (volume(shard.box.shape) > 0 && shard.box.origin[axis] > 0) cuts.insert(shard.box.origin[axis]);
    }
    return cuts;
}

[[noreturn]] void refuse_cut(const QuantizedWeight& pair, Diagnostic cause) {
    if (pair.is_scaled_float8() || pair.is_bitsandbytes()) {
        cause.remedies.push_back({"dtype", "bfloat16", "Dequantise the weights"});
    }
    throw Error(ErrorKind::usage, std::move(cause));
}

/// Whether the scales are cut where the weight is. Throws at a new cut inside a block.
bool check_cuts(const Checkpoint& checkpoint, const Plan& plan, const QuantizedWeight& pair, const Json& quantization) {
    const auto planned = [&](const Tensor* tensor) -> const auto& {
        return plan.tensors[static_cast<std::size_t>(tensor - checkpoint.tensors.data())];
    };
    const Tensor& weight = *pair.weight;
    const bool has_a_code_an_element = pair.is_scaled_float8() || weight.dtype == DType::int8;
    bool is_cut_alike = true;
    for (std::size_t axis = 0; axis < weight.shape.size(); ++axis) {
        const std::set<std::int64_t> cuts = cuts_along(planned(pair.weight), axis);
        if (std::ranges::includes(cuts_along(weight.source->shards(), axis), cuts)) continue;
        if (!has_a_code_an_element) {
            refuse_cut(pair,
                       refusal("quantized-cut", "{}: the layout cuts '{}', whose packed codes mean nothing in parts.",
                               checkpoint.label, weight.name));
        }
        const std::int64_t block = block_of(pair, quantization)[axis];
        if (block >= weight.shape[axis]) continue;  // Every part has the same scale.
        std::set<std::int64_t> wanted;
        for (const std::int64_t cut : cuts) {
            wanted.insert(cut / block);
            if (cut % block == 0) continue;
            refuse_cut(pair, refusal("quantized-cut",
                                     "{}: the layout cuts '{}' at {} on axis {}, inside a block of {} that shares one "
                                     "of the scales in '{}'. Choose a layout that cuts between blocks.",
                                     checkpoint.label, weight.name, cut, axis, block, pair.scales->name));
        }
        is_cut_alike =
            is_cut_alike && axis < pair.scales->shape.size() && wanted == cuts_along(planned(pair.scales), axis);
    }
    return is_cut_alike;
}

}  // namespace

std::optional<Check> check_quantization(const Model& model) {
    const Checkpoint& checkpoint = model.checkpoint;
    const Json quantization = quantization_config(model.config);
    const std::vector<QuantizedWeight> pairs = quantized_weights(checkpoint);
    std::vector<Finding> findings;
    for (const Tensor* weight : weights_lacking_scales(checkpoint, quantization)) {
        findings.push_back(
            finding_about(*weight, "its scales are missing, and the model's config says that it has some"));
    }
    if (pairs.empty() && findings.empty()) {
        if (checkpoint.settings || !has_stale_quantization_config(model)) return std::nullopt;
        return Check{"quantization", CheckStatus::warn,
                     "config.json has a quantization_config, but no weight has scales"};
    }
    for (const QuantizedWeight& pair : pairs) {
        if (!pair.is_bitsandbytes() && !(pair.is_scaled_float8() && quantization.contains("weight_block_size"))) {
            continue;
        }
        try {
            if (pair.weight->dtype == DType::uint8 || !pair.is_bitsandbytes()) {
                std::ignore = real_weight(pair, quantization);
            }
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
            findings.push_back(finding_about(*pair.weight, error.what()));
        }
    }
    std::string if_any = "Scales are missing or do not fit: " + extent_of(findings);
    return verdict("quantization", std::move(findings), CheckStatus::fail,
                   fmt::format("Scales were found for {}", counted(pairs.size(), "quantised weight")),
                   std::move(if_any));
}

Diagnostics check_quantized_plan(const Checkpoint& checkpoint, const ModelConfig& config, const Plan& plan) {
    const std::vector<QuantizedWeight> pairs = quantized_weights(checkpoint);
    const Json quantization = quantization_config(config);
    Diagnostics found;
    std::vector<std::string> unlike;
    for (const QuantizedWeight& pair : pairs) {
        if (!check_cuts(checkpoint, plan, pair, quantization)) unlike.push_back(pair.scales->name);
    }
    if (!unlike.empty()) {
        found.push_back(warning("scales-not-cut",
                                "The scales {} are not cut as their weights are, so a rank must load them whole and "
                                "take its own part.",
                                quote_some(unlike))
                            .with({"rules", "FILE", "Cut them alike"}));
    }
    std::vector<std::string> unscaled;
    for (const Tensor* weight : weights_lacking_scales(checkpoint, quantization)) unscaled.push_back(weight->name);
    if (!unscaled.empty()) {
        found.push_back(harm("scales-missing",
                             "The model's config says that it is quantised, but {} would have no scales.",
                             quote_some(unscaled))
                            .about(unscaled));
    }
    if (loses_online_quantization(checkpoint, quantization)) {
        found.push_back(harm("quantization-lost",
                             "The quantization_config in config.json changes what the model computes, and the "
                             "trainer's settings cannot express it."));
    }
    return found;
}

}  // namespace shardwright::checks
