#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <vector>

#include "core/base/progress.h"
#include "core/layout/layout.h"
#include "core/layout/plan.h"
#include "core/storage/local/output_file.h"

namespace shardwright {

struct WriteOptions {
    /// Only its form counts here: a trailing slash asks for a folder, and a suffix may ask for a single file.
    std::filesystem::path target;
    /// Who stores which box. Set exactly if the format has shards.
    std::optional<Placement> placement;
    /// For formats that put whole tensors into a set of files.
    std::optional<std::int64_t> max_file_size;
    /// For a format in which replicas write too, so that `placement` does not tell all.
    ModelRules model = {};
};

/// What writing tiles found out. The receipts of several threads or ranks combine by XOR and by sum.
struct Receipts {
    /// The CRC-32 of each planned shard, by tensor. All 0 unless the plan needs checksums.
    std::vector<std::vector<std::uint32_t>> crcs;
    /// For each tensor, how many finite numbers were beyond the range of the type that they were cast to.
    std::vector<std::int64_t> overflows;
};

/// A view of the files of a plan, in its order.
class OutputFiles {
public:
    OutputFiles(const std::deque<OutputFile>& files) : files_(&files), size_(files.size()) {}

    [[nodiscard]] const OutputFile& operator[](std::size_t i) const { return (*files_)[first_ + i]; }
    [[nodiscard]] std::size_t size() const { return size_; }

    /// For a writer whose plan is a stretch of a larger one.
    [[nodiscard]] OutputFiles slice(std::size_t first, std::size_t size) const {
        OutputFiles part = *this;
        part.first_ += first;
        part.size_ = size;
        return part;
    }

private:
    const std::deque<OutputFile>* files_;
    std::size_t first_ = 0;
    std::size_t size_;
};

/// A format's share in writing a checkpoint. Writing has four phases, so that one process and many ranks can share it:
///
/// 1. The Writer plans every offset, when it is made.
/// 2. The engine writes tiles where the plan says, in any order, from any thread.
/// 3. Their receipts are gathered.
/// 4. The Writer adds all that is not tensor data, and the target is committed.
class Writer {
public:
    virtual ~Writer() = default;

    [[nodiscard]] virtual const Plan& plan() const = 0;

    /// Writes headers, values and, last of all, the index.
    virtual void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const = 0;
};

/// Copies `range` to `offset` in `file`, and returns its CRC-32. Throws if another one is recorded for it.
std::uint32_t copy_range(const ByteRange& range, const OutputFile& file, std::int64_t offset, Progress& progress);

}  // namespace shardwright
