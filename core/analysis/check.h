#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/checkpoint/tensor_source.h"

namespace shardwright {

/// `skip` means that the check could not be made, and its message says why.
enum class CheckStatus : std::uint8_t { pass, warn, fail, skip };

[[nodiscard]] std::string_view name_of(CheckStatus status);

/// One fault and its place. What is not known, or does not apply, is empty.
struct Finding {
    std::string message;
    std::string tensor = {};
    std::string file = {};  ///< Its name within the checkpoint.
    int rank = unknown_rank;
    std::optional<Dims> index = std::nullopt;  ///< Of the first element concerned, in the whole tensor.
};

/// One question about a checkpoint, with its answer.
struct Check {
    std::string name;  ///< For scripts, such as "checksums".
    CheckStatus status = CheckStatus::skip;
    std::string message = {};  ///< One line.
    std::vector<Finding> findings = {};
    double seconds = 0;
};

}  // namespace shardwright
