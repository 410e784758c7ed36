#include "core/training/detail/shared_reading.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "core/storage/crc32.h"
#include "core/tensor/box_index.h"
#include "core/tensor/coverage.h"
#include "core/training/detail/matching.h"

namespace shardwright::training::detail {
namespace {

/// If the shards do not make up the tensor, it is asked for whole, so that no element is passed over in silence.
std::vector<Shard> shards_of(const Tensor& tensor) {
    const std::span<const Shard> shards = tensor.source->shards();
    Coverage coverage(tensor.shape);
    for (const Shard& shard : shards) coverage.add(shard.box);
    if (!coverage.fault().empty()) return {Shard{Box::whole(tensor.shape), nullptr}};
    return {shards.begin(), shards.end()};
}

std::vector<int> ranks_that_want(const Box& box, const GlobalTensor& tensor, const BoxIndex& index) {
    std::vector<int> ranks;
    if (volume(box.shape) == 0) return ranks;
    for (const std::size_t i : index.candidates(box)) {
        if (!intersect(box, tensor.boxes[i].box)) continue;
        for (const Holder& holder : tensor.boxes[i].holders) ranks.push_back(holder.rank);
    }
    return ranks;
}

/// One work item for each stored shard, which a recipe or a view may have spread over several boxes and tensors.
class WorkItems {
public:
    std::size_t add(const Shard& shard, std::int64_t bytes, const std::vector<int>& ranks) {
        std::size_t position = list.size();
        if (shard.file && shard.length > 0) {
            position =
                positions_.try_emplace({shard.file->label(), shard.offset, shard.length}, position).first->second;
        }
        WorkItem& work_item = position < list.size() ? list[position] : list.emplace_back();
        work_item.bytes += bytes;
        work_item.ranks.insert(work_item.ranks.end(), ranks.begin(), ranks.end());
        std::ranges::sort(work_item.ranks);
        work_item.ranks.erase(std::ranges::unique(work_item.ranks).begin(), work_item.ranks.end());
        return position;
    }

    std::vector<WorkItem> list;

private:
    std::map<std::tuple<std::string, std::int64_t, std::int64_t>, std::size_t> positions_;
};

}  // namespace

SharedReading::SharedReading(const std::vector<std::string>& descriptions, const LocalState& local,
                             const Checkpoint& checkpoint, const LoadOptions& options)
    : wanted_(join_descriptions(descriptions)), tensors_(match_all(wanted_, checkpoint, options)) {
    share_out(static_cast<int>(descriptions.size()), local);
}

void SharedReading::share_out(int ranks, const LocalState& local) {
    // A band is read onto the device that its reader keeps the tensor on, and travels from there.
    std::unordered_map<std::string_view, const Device*> devices;
    for (const LocalTensor& tensor : local.tensors) {
        if (!tensor.blocks.empty()) devices[tensor.name] = tensor.blocks.front().memory.device;
    }
    WorkItems work_items;
    std::vector<std::size_t> work_item_of_source;
    Packer places;
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
        if (!tensors_[i].source) continue;
        const GlobalTensor& tensor = wanted_[i];
        const BoxIndex index(tensor.shape, tensor.boxes);
        const Device* device = devices.try_emplace(tensor.name, &cpu_device()).first->second;
        for (const Shard& shard : shards_of(tensors_[i])) {
            const std::vector<int> readers = ranks_that_want(shard.box, tensor, index);
            if (readers.empty()) continue;
            work_item_of_source.push_back(
                work_items.add(shard, volume(shard.box.shape) * width_of(tensor.dtype), readers));
            source_boxes_.push_back({i, shard.box, {}, true, {nullptr, 0, device}});
            places.count(i).dims(shard.box.origin).dims(shard.box.shape);
            places.text(shard.file ? shard.file->name() : "").number(shard.offset);
        }
    }
    const std::vector<std::size_t> chosen = choose_evenly(work_items.list, ranks);
    for (std::size_t i = 0; i < source_boxes_.size(); ++i) {
        const std::size_t work_item = work_item_of_source[i];
        source_boxes_[i].ranks = {work_items.list[work_item].ranks[chosen[work_item]]};
        places.number(source_boxes_[i].ranks.front());
    }
    fingerprint_ = std::to_string(crc_of(places.finish()));
}

}  // namespace shardwright::training::detail
