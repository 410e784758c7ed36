#pragma once

#include "converters/api/input.h"
#include "converters/api/options.h"
#include "core/base/json.h"

/// Requests on their way to the ranks, and results on their way back.
namespace shardwright::launch {

/// JSON text in which every string keeps its bytes, since names of files and tensors need not be UTF-8.
[[nodiscard]] std::string encode_message(Json message);
[[nodiscard]] Json decode_message(std::string_view text);

/// `path` as it holds in any working folder and environment. An empty one stays empty.
[[nodiscard]] std::string path_for_ranks(const std::filesystem::path& path);

/// The arguments that set them as they are.
[[nodiscard]] Json json_of(const api::Options& options);
void set_from_json(const api::Options& options, const Json& arguments);

[[nodiscard]] Json json_of(api::InputRequest request);
[[nodiscard]] api::InputRequest input_from_json(const Json& json);

/// The listener does not travel.
[[nodiscard]] Json json_of(const EngineOptions& options);
/// For one of `ranks_on_host`. Unless the threads are given, they share the machine's cores.
[[nodiscard]] EngineOptions engine_from_json(const Json& json, int ranks_on_host);

}  // namespace shardwright::launch
