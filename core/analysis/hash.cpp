#include "core/analysis/hash.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <array>

#include "core/base/error.h"

namespace shardwright {
namespace {

void check(int status) {
    if (status != 1) throw Error(ErrorKind::io, "OpenSSL could not compute a SHA-256");
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    check(context_ ? EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) : 0);
}

void Sha256::add(std::span<const std::byte> bytes) {
    check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
}

std::string Sha256::finish() {
    std::array<unsigned char, 32> digest{};
    check(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr));
    return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::vector<std::string> sha256_of_tensors(const Engine& engine, const Checkpoint& checkpoint) {
    std::vector<TensorJob> jobs;
    jobs.reserve(checkpoint.tensors.size());
    for (const Tensor& tensor : checkpoint.tensors) jobs.push_back({.tensor = &tensor, .is_ordered = true});
    std::vector<Sha256> hashes(jobs.size());
    engine.run("Hashing", jobs, [&](const Tile& tile) { hashes[tile.job].add(tile.bytes); });

    std::vector<std::string> digests;
    digests.reserve(hashes.size());
    for (Sha256& hash : hashes) digests.push_back(hash.finish());
    return digests;
}

}  // namespace shardwright
