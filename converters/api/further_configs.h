#pragma once

#include <memory>
#include <optional>

#include "converters/model/family.h"
#include "converters/trainers/opening.h"
#include "core/analysis/check.h"

namespace shardwright::api {

/// Holds each further model of a step, such as `ema/` or `critic/`, to its own config.json. Nothing if there is none to
/// which a rule applies.
[[nodiscard]] std::optional<Check> check_further_configs(const runs::OpenedStep& step,
                                                         const std::shared_ptr<const Families>& families);

}  // namespace shardwright::api
