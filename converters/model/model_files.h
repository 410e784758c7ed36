#pragma once

#include <string>
#include <vector>

#include "core/storage/store.h"

namespace shardwright {

/// The paths of the files in `folder` that belong to a model, apart from its weights: those of a model's kinds, and
/// what these name, such as the code in an `auto_map` with its imports, or the folders in modules.json. A name that
/// leads out of `folder` is passed over.
[[nodiscard]] std::vector<std::string> model_files_in(const Store& folder);

/// What `folder` holds beside the paths in `taken`. A folder that holds none of them stands for its content, and ends
/// with "/".
[[nodiscard]] std::vector<std::string> files_beside(const Store& folder, const std::vector<std::string>& taken);

}  // namespace shardwright
