#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "converters/shardwright.h"
#include "tests/support/naive.h"

/// Checkpoints in memory, and short ways to read and write them.
namespace shardwright::test {

/// `array` in one C-order shard.
[[nodiscard]] Tensor tensor_of(const Array& array);

/// `array` in random shards, each stored with its axes in a random order, with gaps and at an odd offset.
[[nodiscard]] Tensor scattered(Dice& dice, const Array& array);

/// A float32 tensor of any size that takes four bytes to store: all its strides are 0.
[[nodiscard]] Tensor broadcast_tensor(std::string name, Dims shape);

[[nodiscard]] Checkpoint checkpoint_of(std::vector<Tensor> tensors);

/// A checkpoint of float32 tensors that all have one shape.
[[nodiscard]] Checkpoint checkpoint_with(const std::vector<std::string>& names, const Dims& shape = {4, 4});

[[nodiscard]] std::string bytes_of(const Tensor& tensor);

/// The names of the tensors, and then those of the plain values.
[[nodiscard]] std::vector<std::string> names_of(const Checkpoint& checkpoint);

/// The names in all of its omissions.
[[nodiscard]] std::vector<std::string> omitted_from(const Checkpoint& checkpoint);

/// Runs a Conversion, and returns its warnings.
std::vector<std::string> write(Checkpoint checkpoint, std::string_view format, const std::filesystem::path& target,
                               ConversionOptions options = {}, const EngineOptions& engine = {});

}  // namespace shardwright::test
