#pragma once

#include "converters/formats/torch/archive_writer.h"
#include "core/checkpoint/entry.h"

/// Pickling one rank's share of a tensor under FSDP. What a DTensor keeps differs between releases of torch, and a job
/// takes only one whose mesh equals its own, so each is made after an example that the job saved.
namespace shardwright::torch {

/// The ranks of a job: `replicas` times `shards`, of which the shards are neighbours.
struct RankGrid {
    int replicas = 1;
    int shards = 1;

    [[nodiscard]] int ranks() const { return replicas * shards; }
};

/// The DTensor or ShardedTensor in a rank's `file` to make others after. Absent if it has none. Throws if one is
/// divided otherwise than by FSDP alone, as under tensor parallelism.
[[nodiscard]] Value example_share_in(const SharedSource& file);

/// How many ranks divided `example`, if it says so.
[[nodiscard]] std::optional<int> shards_of_example(ValueRef example);

class ShareWriter {
public:
    ShareWriter(ArchiveWriter& archive, RankGrid grid, int rank) : archive_(archive), grid_(grid), rank_(rank) {}

    /// The rank's part of a tensor whose `origin` is an example. It may be empty.
    [[nodiscard]] Box box_of(const Tensor& tensor) const;

    /// `local` pickles that part as a plain tensor.
    void write(const Tensor& tensor, const pickle::Pickler::Body& local);

    /// For the archive's `Substitute`: writes the job's mesh in place of the example's, so that all tensors share it.
    bool replace_mesh(ValueRef value);

private:
    void write_dtensor_state(const Tensor& tensor, const pickle::Pickler::Body& local);
    void write_spec(const Tensor& tensor, ValueRef spec);
    void write_mesh_field(std::string_view name, ValueRef example, ValueRef mesh);
    void write_mesh_layout(ValueRef example);
    void write_groups(std::string_view name, ValueRef example, bool was_flat);
    void write_sharded_state(const Tensor& tensor, const pickle::Pickler::Body& local);
    void write_shard_metadata(ValueRef example, const Box& box, int rank);
    void write_placement(ValueRef example, int rank);
    void write_like(ValueRef object, const std::function<bool(std::string_view name, ValueRef example)>& replace);
    void write_sequence(ValueKind kind, const Dims& numbers);
    [[nodiscard]] Dims mesh_shape() const;
    [[nodiscard]] Dims all_ranks() const;

    ArchiveWriter& archive_;
    pickle::Pickler& pickler_ = archive_.pickler();
    RankGrid grid_;
    int rank_;
};

}  // namespace shardwright::torch
