#pragma once

#include <filesystem>
#include <string_view>

namespace shardwright::test {

/// The checkpoints that the real tools wrote, a folder for each.
[[nodiscard]] std::filesystem::path corpus_folder();

/// A two-layer Llama with Adam state, saved by PyTorch at fsdp=2,tp=2.
[[nodiscard]] std::filesystem::path tiny_llama();

[[nodiscard]] std::filesystem::path built_program(std::string_view name);

}  // namespace shardwright::test
