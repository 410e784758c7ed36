#include "core/training/detail/live_checkpoint.h"

#include <algorithm>
#include <limits>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/stored_tensor.h"

namespace shardwright::training::detail {
namespace {

/// One block of a rank's memory, standing in for a file.
class LiveBytes final : public ByteSource {
public:
    LiveBytes(int rank, std::weak_ptr<const std::vector<Memory>> memory, std::size_t block)
        : ByteSource("", fmt::format("the memory of rank {}", rank)), memory_(std::move(memory)), block_(block) {}

    [[nodiscard]] std::int64_t size() const override { return std::numeric_limits<std::int64_t>::max(); }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        const auto memory = memory_.lock();
        if (!memory) throw Error(ErrorKind::unsupported, "this format needs {} where it is not at hand", label());
        (*memory)[block_].part(offset, std::ssize(into)).copy_to_host(into.data());
    }

    std::weak_ptr<const std::vector<Memory>> memory_;
    std::size_t block_;
};

void put_in_order(Checkpoint& checkpoint) {
    std::ranges::stable_sort(checkpoint.items, natural_less, &Item::name);
    std::vector<Entry*> entries;
    entries.reserve(checkpoint.tensors.size() + checkpoint.items.size());
    for (Tensor& tensor : checkpoint.tensors) entries.push_back(&tensor);
    for (Item& item : checkpoint.items) entries.push_back(&item);
    std::ranges::stable_sort(entries, natural_less, &Entry::name);
    for (std::size_t i = 0; i < entries.size(); ++i) {
        entries[i]->position = i;
        if (i == 0 || entries[i]->name != entries[i - 1]->name) continue;
        throw Error(ErrorKind::usage, "'{}' is a tensor on one rank and a value on another", entries[i]->name);
    }
}

}  // namespace

std::vector<Memory> memory_to_write(const GlobalIndex& index, const LocalState& local, int rank) {
    std::vector<Memory> memory;
    for (const GlobalTensor& tensor : index) {
        for (const SharedBox& shared : tensor.boxes) {
            const Holder& writer = shared.worker();
            if (writer.rank == rank) memory.push_back(local.tensors[writer.tensor].blocks[writer.block].memory);
        }
    }
    return memory;
}

Checkpoint live_checkpoint(const GlobalIndex& index, std::vector<Item> items, int rank,
                           const std::weak_ptr<const std::vector<Memory>>& memory) {
    Checkpoint checkpoint;
    std::map<int, SharedSource> elsewhere;
    std::size_t next_block = 0;
    const auto bytes_of = [&](int writer) -> SharedSource {
        if (writer == rank) return std::make_shared<LiveBytes>(rank, memory, next_block++);
        SharedSource& known = elsewhere[writer];
        if (!known) known = std::make_shared<LiveBytes>(writer, std::weak_ptr<const std::vector<Memory>>(), 0);
        return known;
    };
    for (const GlobalTensor& tensor : index) {
        std::vector<Shard> shards;
        shards.reserve(tensor.boxes.size());
        for (const SharedBox& shared : tensor.boxes) {
            const int writer = shared.worker().rank;
            shards.push_back(
                {shared.box, bytes_of(writer), writer, 0, volume(shared.box.shape) * width_of(tensor.dtype)});
        }
        auto source = std::make_shared<StoredTensor>(tensor.dtype, tensor.shape, std::move(shards), locate_bare_shard);
        checkpoint.tensors.push_back({tensor, tensor.dtype, tensor.shape, std::move(source), {}});
    }
    checkpoint.items = std::move(items);
    put_in_order(checkpoint);
    return checkpoint;
}

}  // namespace shardwright::training::detail
