#pragma once

#include "core/ranks/message.h"
#include "core/training/detail/local_state.h"

namespace shardwright::training::detail {

/// The block `block` of the tensor `tensor` in the LocalState of `rank`.
struct Holder {
    int rank;
    std::size_t tensor;
    std::size_t block;
};

/// A box, and all who hold just that box.
struct SharedBox {
    Box box;
    std::vector<Holder> holders = {};
    /// Those of `holders` that are the main replica, by position.
    std::vector<std::size_t> mains = {};
    /// The position of the holder that writes it.
    std::size_t chosen = 0;

    [[nodiscard]] const Holder& worker() const { return holders[chosen]; }
};

struct GlobalTensor : Entry {
    DType dtype = DType::float32;
    Dims shape = {};
    bool is_sharded = false;
    std::vector<SharedBox> boxes = {};
};

/// The tensors of all ranks, in the natural order of their names. Every rank works out the same one.
using GlobalIndex = std::vector<GlobalTensor>;

void pack_path(Packer& packer, const Entry& entry);
[[nodiscard]] Entry unpack_path(Unpacker& unpacker);

/// All that other ranks need to know of this one's tensors. It has no addresses, so it stays the same between saves.
[[nodiscard]] std::string describe_tensors(const LocalState& local);

/// Joins the descriptions of all ranks. Throws if they disagree on a tensor's dtype or shape.
[[nodiscard]] GlobalIndex join_descriptions(const std::vector<std::string>& descriptions);

/// Keeps the boxes that have a main replica, and chooses that. Throws unless these hold every element exactly once.
void keep_main_replicas(GlobalIndex& index);

/// Work that any one of `ranks` can do.
struct WorkItem {
    std::int64_t bytes = 0;
    std::vector<int> ranks = {};
};

/// For each work item a position among its ranks, so that all ranks get about the same number of bytes.
[[nodiscard]] std::vector<std::size_t> choose_evenly(const std::vector<WorkItem>& work_items, int ranks);

/// Chooses among each box's holders in that way.
void balance(GlobalIndex& index, int ranks);

}  // namespace shardwright::training::detail
