#pragma once

#include <functional>
#include <map>
#include <vector>

#include "converters/formats/deepspeed/packing.h"
#include "converters/formats/torch/archive_writer.h"

namespace shardwright::deepspeed {

/// One torch.save file of a target. Its new tensors are made of runs of the checkpoint's, with zeros between them.
class RankArchive {
public:
    struct Piece {
        std::size_t tensor;
        Packing::Run run;
    };
    /// By a member's key, what writes its new value.
    using Changes = std::map<std::string_view, pickle::Pickler::Body>;

    explicit RankArchive(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

    [[nodiscard]] pickle::Pickler& pickler() { return archive_.pickler(); }

    /// Pickles a dict with the members of `dict`, and no others.
    void dict_like(ValueRef dict, const Changes& changes);
    /// Pickles a list of `count` elements.
    void list(std::size_t count, const std::function<void(std::size_t)>& element);
    /// Pickles a tensor. The pieces come in the order of their offsets.
    void tensor(DType dtype, const Dims& shape, std::vector<Piece> pieces);

    /// Ends the pickle. Only the members below may be used afterwards.
    void seal() { archive_.seal(); }

    /// Adds the file and its shards to `plan`.
    void plan(std::string name, int rank, Plan& plan) const;

    /// `next_shards` has the number of each tensor's first shard in this file, and is advanced to the next file.
    void write(const OutputFile& file, const Receipts& receipts, std::vector<std::size_t>& next_shards,
               Progress& progress) const;

private:
    struct Storage {
        std::int64_t length;
        std::int64_t width;
        std::vector<Piece> pieces;
    };

    /// Calls `visit` with each box of `piece`, and the offset in elements of its start.
    void for_each_box(const Piece& piece, const std::function<void(Box, std::int64_t)>& visit) const;

    const Checkpoint& checkpoint_;
    torch::ArchiveWriter archive_;
    std::map<std::size_t, Storage> storages_;
};

}  // namespace shardwright::deepspeed
