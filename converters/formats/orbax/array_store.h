#pragma once

#include <map>

#include "converters/containers/ocdbt/new_database.h"
#include "converters/formats/orbax/planned_tree.h"
#include "core/layout/layout.h"

namespace shardwright::orbax {

/// Plans the arrays of one item: uncompressed zarr chunks, in data files that each belong to one rank, under an OCDBT
/// index.
class ArrayStore {
public:
    /// `folder` is "" or ends with a slash.
    ArrayStore(PlannedTree& draft, std::string folder) : draft_(draft), folder_(std::move(folder)) {}

    /// Plans the tensor with this `number` in the checkpoint, and returns its chunk shape. A chunk goes to the rank of
    /// the first of `boxes` that reaches into it. A tensor that is tied to an earlier one refers to the same bytes.
    Dims add_tensor(const std::string& name, const Tensor& tensor, std::size_t number,
                    const std::vector<RankBox>& boxes);
    void add_scalar(const std::string& name, DType dtype, std::string element);

    [[nodiscard]] bool is_empty() const { return database_.is_empty(); }
    void finish() &&;

private:
    struct DataFile {
        std::size_t in_plan;
        std::size_t in_database;
    };
    struct Place {
        DataFile file;
        std::int64_t offset;
    };
    struct Chunks {
        const Tensor* tensor;
        Dims shape;
        std::map<Dims, Place> places;  ///< By cell.
    };

    Chunks plan_chunks(const Tensor& tensor, const std::vector<RankBox>& boxes, std::vector<PlannedShard>& shards);
    Place reserve(int rank, std::int64_t length);

    PlannedTree& draft_;
    std::string folder_;
    ocdbt::NewDatabase database_;
    std::map<int, DataFile> open_files_;  ///< By rank.
    std::map<const TensorSource*, Chunks> stored_;
    std::int64_t planned_bytes_ = 0;
};

}  // namespace shardwright::orbax
