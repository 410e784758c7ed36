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
    /// Where the fault of one file concerns several tensors, in place of `tensor`.
    std::vector<std::string> tensors = {};
};

/// One question about a checkpoint, with its answer.
struct Check {
    std::string name;  ///< For scripts, such as "checksums".
    CheckStatus status = CheckStatus::skip;
    std::string message = {};  ///< One line.
    std::vector<Finding> findings = {};
    double seconds = 0;
    bool quotes_its_finding = false;  ///< Whether `message` holds all the words of its only finding.
};

/// A check that passes with the message `if_none`, or has the status `severity` and the message `if_any`.
[[nodiscard]] Check verdict(std::string name, std::vector<Finding> findings, CheckStatus severity, std::string if_none,
                            std::string if_any);

[[nodiscard]] Check skipped(std::string name, std::string reason);

/// A finding in the file and on the rank of `shard`.
[[nodiscard]] Finding finding_in(const Shard& shard, std::string tensor, std::string message);

struct Tensor;

/// A finding about all of `tensor`. It names a file and a rank if one holds all of it.
[[nodiscard]] Finding finding_about(const Tensor& tensor, std::string message);

/// What findings are about: "2 tensors in 1 file".
[[nodiscard]] std::string extent_of(std::span<const Finding> findings);

}  // namespace shardwright
