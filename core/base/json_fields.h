#pragma once

#include <string>
#include <vector>

#include "core/base/json.h"

namespace shardwright {

/// Throws unless `object` is one and has only `known` fields, so that a slip in a user's file cannot pass.
void require_known_fields(const Json& object, const std::vector<std::string>& known);

/// Throws if `document` states a "version" other than 1.
void require_first_version(const Json& document);

}  // namespace shardwright
