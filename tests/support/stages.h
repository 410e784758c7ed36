#pragma once

#include <nlohmann/json.hpp>

#include "converters/model/config_json.h"
#include "converters/transforms/quantize/cast_model.h"
#include "converters/transforms/translate/vocabulary.h"

/// Single stages of the pipeline, for a checkpoint that is not described yet.
namespace shardwright::test {

inline Checkpoint after_stage(Checkpoint checkpoint, const std::function<void(Model&)>& stage) {
    Model model = Model::of(std::move(checkpoint));
    stage(model);
    return std::move(model.checkpoint);
}

inline Checkpoint cast_to(Checkpoint checkpoint, DType dtype) {
    return after_stage(std::move(checkpoint), [&](Model& model) { cast_model(model, dtype); });
}

inline Checkpoint padded_for(Checkpoint checkpoint, int tp, std::optional<std::int64_t> size = std::nullopt) {
    return after_stage(std::move(checkpoint), [&](Model& model) { recipes::pad_vocabulary(model, tp, size); });
}

inline Checkpoint trimmed_to(Checkpoint checkpoint, std::int64_t size) {
    return after_stage(std::move(checkpoint), [&](Model& model) { recipes::trim_vocabulary(model, size); });
}

inline void set_in_config(Checkpoint& checkpoint, std::string_view key, std::optional<std::string_view> json) {
    checkpoint = after_stage(std::move(checkpoint), [&](Model& model) { config_json::edit(model, key, json); });
}

/// As it stands in config.json.
inline Json config_of(const Checkpoint& checkpoint) {
    return Model::of(checkpoint).config.document();
}

}  // namespace shardwright::test
