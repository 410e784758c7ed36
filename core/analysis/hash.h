#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"

struct evp_md_ctx_st;

namespace shardwright {

class Sha256 {
public:
    Sha256();

    void add(std::span<const std::byte> bytes);
    /// In hex.
    [[nodiscard]] std::string finish();

private:
    std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

/// The SHA-256 of each tensor, in hex: of its elements in C order, little-endian. It does not depend on the format or
/// the layout.
[[nodiscard]] std::vector<std::string> sha256_of_tensors(const Engine& engine, const Checkpoint& checkpoint);

}  // namespace shardwright
