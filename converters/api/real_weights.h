#pragma once

#include <unordered_map>

#include "converters/model/model.h"
#include "core/base/progress.h"

namespace shardwright::api {

/// A quantised weight as the numbers that it stands for.
struct RealWeight {
    std::optional<Tensor> tensor = std::nullopt;
    std::string obstacle = {};  ///< Why there is none.
};

/// By the names of the codes.
using RealWeights = std::unordered_map<std::string, RealWeight>;

/// It may read the few bytes in which bitsandbytes describes a weight.
[[nodiscard]] RealWeights real_weights_of(const Model& model, const Progress& progress);

}  // namespace shardwright::api
