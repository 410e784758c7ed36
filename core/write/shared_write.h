#pragma once

#include "core/engine/write_tiles.h"

namespace shardwright::training {

/// One rank's side of writing a checkpoint that all ranks have the same Writer for. It makes no collective call, so it
/// may run on any thread. Each rank writes its parts, and rank 0 then finishes with the receipts of all.
class SharedWrite {
public:
    /// `checkpoint` and `writer` must outlive it. `staged` is the path of rank 0's StagedTarget for `target`.
    SharedWrite(const Checkpoint& checkpoint, const Writer& writer, const std::filesystem::path& staged,
                const std::filesystem::path& target);

    /// Writes and syncs `parts`, and returns the receipt. The parts of all ranks must hold every element once, but need
    /// not be the target's shards.
    [[nodiscard]] std::string write(const Engine& engine, std::span<const TensorPart> parts) const;

    /// Throws if a rank planned otherwise, or elements are unaccounted for.
    [[nodiscard]] Receipts combine(const std::vector<std::string>& receipts) const;

    /// Combines the receipts, adds all that is not tensor data, and syncs.
    void finish(const Engine& engine, const std::vector<std::string>& receipts) const;

private:
    [[nodiscard]] std::int64_t fingerprint() const;
    void sync(const Engine& engine) const;

    const Checkpoint& checkpoint_;
    const Writer& writer_;
    const Plan& plan_;
    OutputFiles files_;
};

}  // namespace shardwright::training
