#pragma once

#include <string>
#include <vector>

#include "converters/formats/safetensors/header.h"
#include "converters/formats/shard_collector.h"
#include "core/checkpoint/format.h"

namespace shardwright::safetensors {

struct RankFile {
    std::string name;
    int rank;
};

/// The "shard-0000R-…" files of DCP's HuggingFaceStorageWriter that `location` means, or none if it means others.
[[nodiscard]] std::vector<RankFile> find_slice_files(const Location& location);

/// Makes tensors of the entries of safetensors files. An entry is a whole tensor unless its header's
/// DCP_SHARDING_INFO places it inside a larger one.
class SliceJoiner {
public:
    explicit SliceJoiner(Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

    void add(const SharedSource& file, Header header, int rank);
    /// Adds the tensors to the checkpoint, and checks its index.
    void finish();

private:
    struct Slices {
        Tensor tensor;
        ShardCollector shards;
        bool has_differing_replicas = false;

        void add(const Shard& shard);
    };

    Checkpoint& checkpoint_;
    std::vector<Slices> tensors_;
    std::map<std::string, std::size_t> positions_;
};

}  // namespace shardwright::safetensors
