#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "converters/formats/shard_collector.h"
#include "converters/formats/torch/distributed.h"
#include "converters/formats/torch/state_walk.h"
#include "core/checkpoint/checkpoint.h"

namespace shardwright::torch {

/// Makes a checkpoint's entries from torch.save files: from one, or from one for each rank.
///
/// DTensors and ShardedTensors are joined. Anything else that several ranks hold is a replica if it is the same on
/// all. If it is not, each rank's is kept as `<name>.rank_<R>`. Only for the model's own entries, whose names must
/// stay, and for the number of the step, the first rank's stands for all, as `report_differing_copies` records.
class Assembler {
public:
    explicit Assembler(Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

    /// `rank` is `unknown_rank` for a file on its own. The file's entries are named below `prefix`, unless it is "".
    void add(const SharedSource& file, int rank, const std::string& prefix);

    [[nodiscard]] bool has_distributed_tensors() const { return !joined_.empty(); }

    /// The size of the largest mesh that a DTensor records.
    [[nodiscard]] int mesh_ranks() const { return mesh_ranks_; }

    /// Adds the entries to the checkpoint, and checks its index.
    void finish();

private:
    struct File {
        SharedSource source;
        std::shared_ptr<const Storages> storages;
        int rank;
        /// Tensors that are the same view of the same storage are tied.
        std::map<std::string, std::shared_ptr<const TensorSource>> views;
        /// Of distributed tensors, since they were last counted against the file's limit.
        std::size_t new_parts = 0;
    };

    struct Joined {
        Tensor tensor;
        ShardCollector shards;
        std::vector<std::function<StoredArray()>> locators;  ///< One for each shard, as are the coordinates.
        std::vector<Dims> coordinates;
        std::vector<std::function<StoredArray()>> replica_locators;
        bool has_differing_replicas = false;
    };

    /// An entry that is whole in each file that has it.
    struct Whole {
        /// One for each different content, by a fingerprint of it.
        std::map<std::string, std::variant<Tensor, Item>> versions;
        std::vector<std::pair<int, std::string>> fingerprints;  ///< By rank.
        std::vector<Tensor> later_tensors;                      ///< Of the ranks after the first.
        bool is_prefixed = false;
    };

    void add_entry(File& file, Entry entry, ValueRef value, bool is_prefixed);
    void add_share(File& file, const Entry& entry, const LocalShare& share);
    [[nodiscard]] static Tensor make_tensor(File& file, Entry entry, ValueRef value, const SavedArray& array);
    void finish_whole(const Whole& whole, std::vector<std::string>& differing);

    Checkpoint& checkpoint_;
    std::size_t next_position_ = 0;
    int mesh_ranks_ = 0;
    std::map<std::string, Joined> joined_;
    std::map<std::string, Whole> wholes_;
    /// What each source became with its replicas, so that tied tensors stay tied.
    std::map<const TensorSource*, std::shared_ptr<const TensorSource>> replicated_;
    std::map<std::string, Damage> faults_;  ///< By entry name.
};

}  // namespace shardwright::torch
