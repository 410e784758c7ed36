#pragma once

#include <vector>

#include "core/checkpoint/entry.h"

namespace shardwright {

/// Makes one tensor out of parts of stored ones, as a reader must where the files hold each rank's piece and nothing
/// about its place. Nothing is read or copied: the result's shards point into the parts' files.
///
/// The parts must come straight from a reader, with no cast on them. Holes and overlaps become the result's `fault`.
class TensorAssembly {
public:
    TensorAssembly(DType dtype, Dims shape);

    /// Puts the box `part` of `from` at `origin`. If `origin` has more axes, the leading ones get extent 1.
    /// With `unknown_rank`, the shards keep the ranks that they have.
    void place(const Tensor& from, const Box& part, const Dims& origin, int rank = unknown_rank);

    /// As `place`, for a further copy of elements that are placed already.
    void place_replica(const Tensor& from, const Box& part, const Dims& origin, int rank = unknown_rank);

    /// Puts `run`, a box of `from` with extent 1 on all axes but the last, into the C-order elements of `region` from
    /// number `start` on. That is how a flattened tensor is cut, at any point of a row.
    void place_flat(const Tensor& from, const Box& run, const Box& region, std::int64_t start, int rank = unknown_rank);

    [[nodiscard]] Tensor finish(Entry entry) &&;

private:
    /// Where each shard starts in the tensor that it comes from. It is compact, since there may be millions.
    class Starts {
    public:
        void add(const Tensor& from, const Dims& index, bool is_flat);
        [[nodiscard]] StoredArray locate(const Shard& shard, std::size_t number) const;

    private:
        struct Start {
            std::shared_ptr<const TensorSource> source;
            std::size_t index_at;  ///< In `indices_`.
            std::uint8_t axes;
            bool is_flat;
        };

        std::vector<Start> starts_;
        Dims indices_;
    };

    /// The shards of `from` that hold some of `part`, each cut down to that. Throws if `from` does not fit.
    [[nodiscard]] std::vector<Shard> shards_within(const Tensor& from, const Box& part, int rank) const;

    void put(const Tensor& from, const Box& part, const Dims& origin, int rank, std::vector<Shard>& shards,
             Starts& starts) const;

    DType dtype_;
    Dims shape_;
    std::vector<Shard> shards_;
    Starts starts_;
    std::vector<Shard> replicas_;
    Starts replica_starts_;
};

}  // namespace shardwright
