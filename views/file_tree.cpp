#include "views/file_tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/base/text.h"

namespace shardwright::views {
namespace {

void add_child(NameNode& parent, NameNode child) {
    parent.bytes += child.bytes;
    parent.tensor_count += child.tensor_count;
    parent.children.push_back(std::move(child));
}

void sort_children(NameNode& node) {
    std::ranges::stable_sort(node.children, natural_less, &NameNode::label);
}

NameNode leaf_of(const Tensor& tensor, const Shard& shard) {
    const bool is_sound = lies_inside(shard.box, tensor.shape);
    NameNode leaf;
    leaf.label = !is_sound || shard.box.shape == tensor.shape ? tensor.name : tensor.name + format_box(shard.box);
    leaf.tensor = &tensor;
    leaf.tensor_count = 1;
    leaf.bytes = is_sound ? volume(shard.box.shape) * width_of(tensor.dtype) : 0;
    return leaf;
}

}  // namespace

NameNode make_file_tree(const Checkpoint& checkpoint) {
    std::map<int, std::map<std::string, NameNode>> files_by_rank;
    std::set<const TensorSource*> seen;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (!seen.insert(tensor.source.get()).second) continue;  // Tied tensors are stored once.
        for (const auto shards : {tensor.source->shards(), tensor.source->replicas()}) {
            for (const Shard& shard : shards) {
                add_child(files_by_rank[shard.rank][shard.file->name()], leaf_of(tensor, shard));
            }
        }
    }
    NameNode root;
    for (auto& [rank, files] : files_by_rank) {
        NameNode of_rank;
        of_rank.label = fmt::format("rank {}", rank);
        for (auto& [name, file] : files) {
            file.label = name;
            sort_children(file);
            add_child(rank == unknown_rank ? root : of_rank, std::move(file));
        }
        sort_children(of_rank);
        if (rank != unknown_rank) add_child(root, std::move(of_rank));
    }
    sort_children(root);
    return root;
}

}  // namespace shardwright::views
