#pragma once

#include "app/cli/options.h"
#include "converters/api/input.h"

namespace shardwright::cli {

inline constexpr const char* path_help = "A checkpoint's folder or any one of its files, a run folder, or nemo://NAME";
inline constexpr const char* run_help = "The folder of steps, or the log folder above it";
inline constexpr const char* step_help = "In a run folder, this step rather than the latest";

/// The options that any input takes. With a `side` such as "left", they are called `--left-include` and so on.
void declare_input_options(const Options& options, api::InputRequest& input, const std::string& side = "");

}  // namespace shardwright::cli
