#pragma once

#include <functional>
#include <string>
#include <vector>

#include "converters/formats/deepspeed/rank_file.h"
#include "core/base/error.h"
#include "core/storage/store.h"

namespace shardwright::deepspeed {

/// The files of one kind, one for each data-parallel rank, and which of them are lost: missing, unreadable, or not of
/// the same save as the others. Tensors with a piece on a lost rank are still listed.
class RankSet {
public:
    RankSet(const Store& folder, int count, const std::function<std::string(int rank)>& name_of_file);

    [[nodiscard]] int count() const { return static_cast<int>(files_.size()); }

    /// Calls `take` with each file, from several threads. A rank for which it throws is lost.
    void read(const std::function<void(RankFile file)>& take);

    /// In place of a vector of a lost rank. Reading it fails with the cause.
    [[nodiscard]] Tensor stand_in(int rank, DType dtype, std::int64_t length) const;

    /// Adds the files, and damage for the tensors that need a lost one. If none does, the damage is to `otherwise`.
    void report_to(Checkpoint& checkpoint, const std::string& otherwise) const;

private:
    struct Loss {
        std::string cause;
        SharedSource stand_in;  ///< Null unless the rank is lost.
    };

    std::vector<SharedSource> files_;
    std::vector<Loss> losses_;
};

/// For the file called `label`.
[[nodiscard]] Error missing_rank(int rank, const std::string& label);

}  // namespace shardwright::deepspeed
