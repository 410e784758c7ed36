#pragma once

#include <string>
#include <vector>

#include "converters/api/input.h"
#include "core/checkpoint/listing.h"

namespace shardwright::api {

struct ListRequest {
    InputRequest input;
    /// Reads all tensors to hash them. Damage is then an error, since the lost bytes are needed.
    bool sha256 = false;
    EngineOptions engine = {};
    /// With `sha256`, also hashes Megatron's optimizer buckets as they are stored, so that the hashes cover every byte.
    bool with_buckets = false;
};

struct ListResult {
    Listing listing;
    std::vector<std::string> hashes;  ///< One for each tensor, if they were asked for.
    /// The buckets that `listing` has by parameter, each with its hash.
    std::vector<std::pair<Tensor, std::string>> buckets = {};
};

[[nodiscard]] ListResult run_list(const ListRequest& request, Progress& progress);

}  // namespace shardwright::api
