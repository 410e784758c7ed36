#pragma once

#include "converters/model/config_json.h"
#include "converters/model/settings.h"

namespace shardwright::test {

/// The fields of config.json as they stand in the file, without any family's defaults.
inline recipes::Settings written_config(const Checkpoint& checkpoint) {
    return {config_json::read(checkpoint), "config.json"};
}

}  // namespace shardwright::test
