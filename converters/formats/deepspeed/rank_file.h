#pragma once

#include <map>
#include <string>

#include "converters/formats/torch/archive.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::deepspeed {

/// One torch.save file of a tag. Only the values that are asked for become tensors: with hundreds of ranks, making
/// entries of all that each file holds would be most of the work of opening.
class RankFile {
public:
    /// Reads the pickle. Errors name the file.
    RankFile(SharedSource source, int rank);

    [[nodiscard]] const SharedSource& source() const { return source_; }
    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] ValueRef root() const { return archive_.root.plain(); }

    /// Throws unless `value` is a dense tensor. The result does not keep the pickle in memory.
    [[nodiscard]] Tensor tensor(Entry entry, ValueRef value) const;

    /// Adds `value` at `path`, as a tensor or else as an item, after the entries that are there. The same view of a
    /// storage, added twice, gives tied tensors.
    void add_to(Checkpoint& checkpoint, KeyPath path, ValueRef value);

    /// Equal for equal values, in whichever file.
    [[nodiscard]] std::string fingerprint(ValueRef value) const;

private:
    SharedSource source_;
    int rank_;
    torch::Archive archive_;
    std::map<std::string, std::shared_ptr<const TensorSource>> views_;
};

/// The entry at `path`, placed after those that `checkpoint` has.
[[nodiscard]] Entry next_entry(const Checkpoint& checkpoint, KeyPath path);

/// Puts the entries of `more` after those that `checkpoint` has.
void append_entries(Checkpoint& checkpoint, Checkpoint more);

/// The member `key` of a dict, with its built-in value standing for an OrderedDict. Throws if there is none.
[[nodiscard]] ValueRef member(ValueRef dict, std::string_view key);

/// The elements of a list of integers, or the one integer that stands in its place.
[[nodiscard]] Dims integers_in(ValueRef value);

/// As `member`, but absent if there is none or it is None.
[[nodiscard]] ValueRef optional_member(ValueRef dict, std::string_view key);

}  // namespace shardwright::deepspeed
