#pragma once

#include "converters/containers/python_json.h"
#include "converters/model/settings.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::test {

/// The fields of config.json as they stand in the file, without any family's defaults.
inline recipes::Settings written_config(const Checkpoint& checkpoint) {
    const SharedSource file = side_file(checkpoint, "config.json");
    return {file ? read_python_json(*file) : Value(), "config.json"};
}

}  // namespace shardwright::test
