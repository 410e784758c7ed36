#pragma once

#include "core/engine/write_tiles.h"
#include "core/write/planned_write.h"

namespace shardwright {

/// The files of a PlannedWrite inside a StagedTarget, as one process sees them. Either that writes them alone, or each
/// rank writes a share and one process finishes with the receipts of all. Nothing here is collective, so it may run on
/// any thread.
class StagedFiles {
public:
    /// Only a rank can write a share.
    enum class Role : std::uint8_t { owner, rank };

    /// `planned` must outlive it. `staged` is the path of the StagedTarget, which may be another process's.
    StagedFiles(const PlannedWrite& planned, const std::filesystem::path& staged, Role role);

    /// Makes all files in their full size. Otherwise each is made by its first write.
    void create(const Progress& progress) const;

    /// Writes `parts`, which are all there is, and finishes.
    [[nodiscard]] Receipts write_alone(const Engine& engine, std::span<const TensorPart> parts) const;

    /// Writes and syncs `parts`, and returns the receipt. The parts of all ranks must hold every element once, but need
    /// not be the target's shards.
    [[nodiscard]] std::string write_share(const Engine& engine, std::span<const TensorPart> parts) const;

    /// Adds all that is not tensor data, and syncs. Throws if a rank planned otherwise, if elements are unaccounted
    /// for, or, with the code "writes-lost", if the files do not hold what the ranks wrote.
    Receipts finish_shares(const Engine& engine, const std::vector<std::string>& receipts) const;

private:
    struct Shares;

    [[nodiscard]] std::int64_t fingerprint() const;
    [[nodiscard]] Shares combine(const std::vector<std::string>& receipts) const;
    [[nodiscard]] std::string label_of(const PlannedFile& file) const;
    void finish(const Engine& engine, const Receipts& receipts) const;
    void sync(const Engine& engine) const;

    const PlannedWrite& planned_;
    const Plan& plan_;
    /// For each file, if this is a rank.
    std::deque<WrittenEdges> edges_;
    std::deque<OutputFile> files_;
};

}  // namespace shardwright
