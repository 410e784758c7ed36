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

/// One chore for each stored shard, which a recipe or a view may have spread over several boxes and tensors.
class Chores {
public:
    std::size_t add(const Shard& shard, std::int64_t bytes, const std::vector<int>& ranks) {
        std::size_t position = list.size();
        if (shard.file && shard.length > 0) {
            position =
                positions_.try_emplace({shard.file->label(), shard.offset, shard.length}, position).first->second;
        }
        Chore& chore = position < list.size() ? list[position] : list.emplace_back();
        chore.bytes += bytes;
        chore.ranks.insert(chore.ranks.end(), ranks.begin(), ranks.end());
        std::ranges::sort(chore.ranks);
        chore.ranks.erase(std::ranges::unique(chore.ranks).begin(), chore.ranks.end());
        return position;
    }

    std::vector<Chore> list;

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
    Chores chores;
    std::vector<std::size_t> chore_of_supply;
    Packer places;
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
        if (!tensors_[i].source) continue;
        const GlobalTensor& tensor = wanted_[i];
        const BoxIndex index(tensor.shape, tensor.boxes);
        const Device* device = devices.try_emplace(tensor.name, &cpu_device()).first->second;
        for (const Shard& shard : shards_of(tensors_[i])) {
            const std::vector<int> readers = ranks_that_want(shard.box, tensor, index);
            if (readers.empty()) continue;
            chore_of_supply.push_back(chores.add(shard, volume(shard.box.shape) * width_of(tensor.dtype), readers));
            supplies_.push_back({i, shard.box, {}, true, {nullptr, 0, device}});
            places.count(i).dims(shard.box.origin).dims(shard.box.shape);
            places.text(shard.file ? shard.file->name() : "").number(shard.offset);
        }
    }
    const std::vector<std::size_t> chosen = choose_evenly(chores.list, ranks);
    for (std::size_t i = 0; i < supplies_.size(); ++i) {
        const std::size_t chore = chore_of_supply[i];
        supplies_[i].ranks = {chores.list[chore].ranks[chosen[chore]]};
        places.number(supplies_[i].ranks.front());
    }
    fingerprint_ = std::to_string(crc_of(places.finish()));
}

}  // namespace shardwright::training::detail
