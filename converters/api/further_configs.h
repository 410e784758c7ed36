#pragma once

#include <memory>
#include <optional>

#include "converters/model/model.h"
#include "converters/trainers/opening.h"
#include "core/analysis/check.h"

namespace shardwright::api {

/// `checks::check_config`, but one of verl's models may be a critic.
[[nodiscard]] Check check_own_config(const Model& model);

/// Holds each further model of a step, such as `ema/` or `critic/`, to its own config.json. Nothing if there is none to
/// which a rule applies.
[[nodiscard]] std::optional<Check> check_further_configs(const runs::OpenedStep& step,
                                                         const std::shared_ptr<const Families>& families);

}  // namespace shardwright::api
