#include "core/training/detail/global_index.h"

#include <algorithm>
#include <numeric>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/tensor/coverage.h"

namespace shardwright::training::detail {
namespace {

std::string kind_text(const GlobalTensor& tensor) {
    return fmt::format("{} {} {}", tensor.is_sharded ? "a sharded" : "a whole", name_of(tensor.dtype),
                       format_shape(tensor.shape));
}

class Joiner {
public:
    void add(int rank, std::string_view description) {
        Unpacker unpacker(description);
        for (std::size_t number = 0; unpacker.has_more(); ++number) {
            Growing& growing = find_or_add(rank, {unpack_path(unpacker), static_cast<DType>(unpacker.number()),
                                                  unpacker.dims(), unpacker.number() != 0});
            for (std::size_t block = 0, count = unpacker.count(); block < count; ++block) {
                const Box box{unpacker.dims(), unpacker.dims()};
                SharedBox& shared = growing.boxes.try_emplace({box.origin, box.shape}, SharedBox{box}).first->second;
                // Of a whole tensor, the first rank that has it is the main replica.
                const bool is_main = unpacker.number() != 0 && (growing.tensor.is_sharded || shared.mains.empty());
                if (is_main) shared.mains.push_back(shared.holders.size());
                shared.holders.push_back({rank, number, block});
            }
        }
    }

    GlobalIndex finish() && {
        GlobalIndex index;
        index.reserve(tensors_.size());
        for (auto& [name, growing] : tensors_) {
            for (auto& [place, shared] : growing.boxes) growing.tensor.boxes.push_back(std::move(shared));
            index.push_back(std::move(growing.tensor));
        }
        std::ranges::stable_sort(index, natural_less, &GlobalTensor::name);
        return index;
    }

private:
    struct Growing {
        GlobalTensor tensor;
        int first_rank;
        std::map<std::pair<Dims, Dims>, SharedBox> boxes = {};
    };

    Growing& find_or_add(int rank, const GlobalTensor& tensor) {
        const auto found = tensors_.find(tensor.name);
        if (found == tensors_.end()) return tensors_.emplace(tensor.name, Growing{tensor, rank}).first->second;
        const GlobalTensor& known = found->second.tensor;
        if (known.dtype != tensor.dtype || known.shape != tensor.shape || known.is_sharded != tensor.is_sharded) {
            throw Error(ErrorKind::usage, "'{}' is {} on rank {}, but {} on rank {}", tensor.name, kind_text(known),
                        found->second.first_rank, kind_text(tensor), rank);
        }
        return found->second;
    }

    std::map<std::string, Growing> tensors_;
};

void keep_main_replicas(GlobalTensor& tensor) {
    Coverage coverage(tensor.shape);
    std::string hint;
    for (SharedBox& shared : tensor.boxes) {
        if (shared.mains.size() > 1) {
            throw Error(ErrorKind::usage,
                        "'{}': ranks {} and {} both hold {} as replica 0. Give copies different replica numbers, and "
                        "different parts different offsets.",
                        tensor.name, shared.holders[shared.mains[0]].rank, shared.holders[shared.mains[1]].rank,
                        format_box(shared.box));
        }
        if (shared.mains.empty()) {
            hint = fmt::format(" Rank {} holds {}, but no rank holds that as replica 0.", shared.holders.front().rank,
                               format_box(shared.box));
            continue;
        }
        shared.chosen = shared.mains.front();
        coverage.add(shared.box);
    }
    if (const std::string fault = coverage.fault(); !fault.empty()) {
        throw Error(ErrorKind::usage, "'{}': every element must be in exactly one replica 0, but {}.{}", tensor.name,
                    fault, hint);
    }
    std::erase_if(tensor.boxes, [](const SharedBox& shared) { return shared.mains.empty(); });
}

}  // namespace

void pack_path(Packer& packer, const Entry& entry) {
    packer.count(entry.path.size());
    for (const Key& key : entry.path) packer.text(key.text);
}

Entry unpack_path(Unpacker& unpacker) {
    KeyPath path(unpacker.count());
    for (Key& key : path) key.text = unpacker.text();
    return {name_of(path), path};
}

std::string describe_tensors(const LocalState& local) {
    Packer packer;
    for (const LocalTensor& tensor : local.tensors) {
        pack_path(packer, tensor);
        packer.number(static_cast<std::int64_t>(tensor.dtype)).dims(tensor.shape).number(tensor.is_sharded ? 1 : 0);
        packer.count(tensor.blocks.size());
        for (const Block& block : tensor.blocks) {
            packer.dims(block.box.origin).dims(block.box.shape).number(block.is_main ? 1 : 0);
        }
    }
    return packer.finish();
}

GlobalIndex join_descriptions(const std::vector<std::string>& descriptions) {
    Joiner joiner;
    for (int rank = 0; rank < std::ssize(descriptions); ++rank) joiner.add(rank, descriptions[rank]);
    return std::move(joiner).finish();
}

void keep_main_replicas(GlobalIndex& index) {
    for (GlobalTensor& tensor : index) keep_main_replicas(tensor);
}

std::vector<std::size_t> choose_evenly(const std::vector<WorkItem>& work_items, int ranks) {
    // WorkItems with the least choice go first, and then the largest, so that the small ones even out the rest.
    std::vector<std::size_t> order(work_items.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, {}, [&](std::size_t i) { return std::pair(work_items[i].ranks.size(), -work_items[i].bytes); });
    std::vector<std::int64_t> loads(ranks);
    std::vector<std::size_t> chosen(work_items.size());
    for (const std::size_t i : order) {
        const auto lightest = std::ranges::min_element(work_items[i].ranks, {}, [&](int rank) { return loads[rank]; });
        chosen[i] = lightest - work_items[i].ranks.begin();
        loads[*lightest] += work_items[i].bytes;
    }
    return chosen;
}

void balance(GlobalIndex& index, int ranks) {
    std::vector<SharedBox*> boxes;
    std::vector<WorkItem> work_items;
    for (GlobalTensor& tensor : index) {
        for (SharedBox& shared : tensor.boxes) {
            boxes.push_back(&shared);
            WorkItem& work_item = work_items.emplace_back(WorkItem{volume(shared.box.shape) * width_of(tensor.dtype)});
            std::ranges::transform(shared.holders, std::back_inserter(work_item.ranks), &Holder::rank);
        }
    }
    const std::vector<std::size_t> chosen = choose_evenly(work_items, ranks);
    for (std::size_t i = 0; i < boxes.size(); ++i) boxes[i]->chosen = chosen[i];
}

}  // namespace shardwright::training::detail
